/* What the backends that run containers have in common. */
#pragma once

#include "worker/backend/backend.h"

/* On a volume that jobs cannot write. */
#define CONTAINER_GUEST_DIR "/boxfleet"
#define CONTAINER_GUEST CONTAINER_GUEST_DIR "/boxfleet-guest"

bool container_check_profile(const struct profile *profile, struct error *err);

/* The object under `key`, created if it is missing. */
json_object *json_child(json_object *object, const char *key);

/* One time limit for an operation of several steps. */
struct patience {
    int64_t deadline_ms;               /* on clock_ms */
    const struct sandbox_order *order; /* or NULL */
};

struct patience patience_for_start(const struct backend_instance *instance,
                                   const struct sandbox_order *order);

/* These fail if the sandbox's creation was cancelled, or with UNREACHABLE after the deadline. */
bool patience_lasts(const struct patience *patience, struct error *err);
bool patience_sleep(const struct patience *patience, int64_t ms, struct error *err);
