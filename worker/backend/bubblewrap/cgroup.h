/* Enforces cpus, memory_mb and pids. Each sandbox gets a cgroup with its name in each hierarchy.
 * Symlinks in its directory point to them, so that any worker can remove them. */
#pragma once

#include "worker/backend/backend.h"
#include "worker/backend/bubblewrap/cgroup_find.h"

enum controller { CONTROLLER_CPU, CONTROLLER_MEMORY, CONTROLLER_PIDS, CONTROLLER_COUNT };

/* Zero-initialise it. */
struct cgroups {
    struct cgroup_parent parents[CONTROLLER_COUNT]; /* of the limits that can be enforced */
};

/* Descriptors for joining one sandbox's cgroups; -1 for those that it does not have. */
struct cgroup_entry {
    int members[CONTROLLER_COUNT];
    int oom_counter;
};

#define CGROUP_ENTRY_NONE ((struct cgroup_entry){{-1, -1, -1}, -1})
#define AUTO_CGROUP_ENTRY CLEANUP(cgroup_entry_close)

/* Probes every limit, as a session may choose one that its profile lacks. Reports those of the
 * profile that fail as not enforced. */
void cgroups_open(struct cgroups *cgroups, struct backend_instance *instance);
void cgroups_close(struct cgroups *cgroups);

/* `dir` is the sandbox's. After a failure, cgroups_remove cleans up. */
bool cgroups_make(const struct cgroups *cgroups, const struct profile *profile, const char *dir,
                  struct cgroup_entry *entry, struct error *err);

/* Moves the calling single-threaded process. Async-signal-safe. Fails with errno. */
bool cgroup_enter(const struct cgroup_entry *entry);
void cgroup_entry_close(struct cgroup_entry *entry);

/* Whether the OOM killer has killed any of a sandbox's processes. */
bool cgroups_saw_oom(const char *dir);

/* Waits a few seconds for the cgroups to empty. If the directory is gone, it finds them by the
 * sandbox's name, and kills their processes. */
bool cgroups_remove(const struct cgroups *cgroups, const char *dir, struct error *err);
