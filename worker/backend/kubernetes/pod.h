/* Pods as JSON: the one to ask for, and what the server says of it. No I/O. */
#pragma once

#include "worker/backend/backend.h"

#define POD_FLEET_LABEL "boxfleet/fleet"
#define POD_CONTAINER "sandbox"

/* The profile's pod_template, between boxfleet's defaults and what it insists on. NULL if the two
 * disagree. */
json_object *pod_describe(const struct backend_instance *instance,
                          const struct sandbox_order *order, struct error *err);

/* A word as the value of a label, for the caller to free. */
char *pod_label(const char *word);

enum pod_state {
    POD_STARTING,
    POD_RUNNING,
    POD_FAILING, /* the kubelet goes on trying, but a job should not wait for it */
    POD_GONE,
};

/* Fills in a zeroed `exit_info` too. */
enum pod_state pod_judge(json_object *pod, struct exit_info *exit_info);
