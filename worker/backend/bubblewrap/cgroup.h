/* A profile's cpus, memory_mb and pids, for sandboxes on this host. Each sandbox gets a cgroup of
 * its own name in each hierarchy. Links in its folder lead to them, so that any worker can remove
 * them.
 */
#pragma once

#include "worker/backend/backend.h"
#include "worker/backend/bubblewrap/cgroup_find.h"

enum controller { CONTROLLER_CPU, CONTROLLER_MEMORY, CONTROLLER_PIDS, CONTROLLER_COUNT };

/* Zero-initialise it. */
struct cgroups {
    const struct profile *profile;
    struct cgroup_parent parents[CONTROLLER_COUNT]; /* of the limits that are enforced */
};

/* The way into one sandbox's cgroups. Those that it does not have are -1. */
struct cgroup_entry {
    int members[CONTROLLER_COUNT];
    int oom_counter;
};

#define CGROUP_ENTRY_NONE                                                                          \
    {                                                                                              \
        {-1, -1, -1}, -1                                                                           \
    }
#define AUTO_CGROUP_ENTRY CLEANUP(cgroup_entry_close)

/* Tries each of the profile's limits. Those that fail become caveats of the instance. */
void cgroups_open(struct cgroups *cgroups, struct backend_instance *instance);
void cgroups_close(struct cgroups *cgroups);

/* `folder` is the sandbox's. After a failure, cgroups_remove takes away what was made. */
bool cgroups_make(const struct cgroups *cgroups, const char *folder, struct cgroup_entry *entry,
                  struct error *err);

/* Moves a process that has one thread. It makes only system calls, and fails with errno. */
bool cgroup_enter(const struct cgroup_entry *entry);
void cgroup_entry_close(struct cgroup_entry *entry);

/* Whether the kernel has killed any of a sandbox's processes for lack of memory. */
bool cgroups_saw_oom(const char *folder);

/* Waits a few seconds for their last processes to end. If the folder is gone, it finds the cgroups
 * by the sandbox's name, and kills what is in them. */
bool cgroups_remove(const struct cgroups *cgroups, const char *folder, struct error *err);
