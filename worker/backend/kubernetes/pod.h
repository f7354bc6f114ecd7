/* Builds pod manifests and interprets pod status. No I/O. */
#pragma once

#include "worker/backend/backend.h"

#define POD_FLEET_LABEL "boxfleet/fleet"
#define POD_CONTAINER "sandbox"

/* Merges boxfleet's defaults, the profile's pod_template and the required fields. NULL if the
 * template conflicts with a required field. */
json_object *pod_manifest(const struct backend_instance *instance, const struct sandbox_order *spec,
                          struct error *err);

/* A valid label value for `word`, which is hashed if necessary. The caller frees it. */
char *pod_label(const char *word);

enum pod_state {
    POD_STARTING,
    POD_RUNNING,
    POD_FAILING, /* the kubelet keeps retrying, but a job should not wait for it */
    POD_GONE,
};

/* Fills in a zeroed `exit_info` too. */
enum pod_state pod_get_state(json_object *pod, struct exit_info *exit_info);
