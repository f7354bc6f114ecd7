/* Finds out whether the sandbox has run into its limits. oom.h has the OOM killer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Opens the counters, where the sandbox shows its cgroup. */
void limit_hits_start(void);

/* How often the limit of pids has refused a process or a thread; 0 where that cannot be known. */
int64_t limit_hits_pids(void);

/* Whether memory is so short now that programs crawl, although the kernel need kill none. */
bool limit_hits_memory(void);

/* What the sandbox's cgroup uses, without and in the page cache. False if the cgroup that it is
 * shown does not have that limit, and so may hold others too. */
bool limit_hits_memory_usage(int64_t limit_mb, int64_t *used, int64_t *cached);

/* Whether /workspace or /tmp has no space or no inode left. */
bool limit_hits_disk(void);
