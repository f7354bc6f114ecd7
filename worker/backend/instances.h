/* The backend instance of each profile, and the host resources they share. These calls block. */
#pragma once

#include "lib/store/store.h"
#include "worker/backend/backend.h"
#include "worker/backend/worker_dir.h"

#define MARK_KEY ".fleet.json" /* in the blob store; no tenant's name starts with a dot */

struct instances {
    struct worker_dir dir;
    struct backend_host host;
    char fleet[48];
    struct backend_instance **items; /* in the order of the profiles; NULL until it is open */
    size_t count;

    bool are_probed; /* set on the loop, once all are open */
    struct health state_dir_health;
};

#define AUTO_INSTANCES CLEANUP(instances_close)

/* Creates the worker's directory and loads the guest. Call instances_close even after a failure. */
bool instances_prepare(struct instances *instances, const struct config *config, struct error *err);

/* Sets `fleet`: the setting, or else a digest of the Redis prefix, the jobs topic, and a random
 * marker that the first worker writes to the blob store. It survives the loss of Redis's data. */
bool instances_identify(struct instances *instances, struct store *store, struct error *err);

/* Opens those that are not open yet, and stops at the first that fails. */
bool instances_open(struct instances *instances, struct error *err);

/* These return NULL if no open instance matches. */
struct backend_instance *instances_of_profile(const struct instances *instances,
                                              const char *profile);
struct backend_instance *instances_in_reach(const struct instances *instances, const char *reach);

/* Destroys every sandbox of the fleet in reach. No worker may be running. Adds them to *count. */
bool instances_clear(struct instances *instances, size_t *count, struct error *err);
void instances_close(struct instances *instances);
