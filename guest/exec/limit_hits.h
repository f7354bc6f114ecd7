/* Finds out whether the sandbox has run into its limits of processes and disk. oom.h has memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Opens the counter, where the sandbox shows its cgroup. */
void limit_hits_start(void);

/* How often the limit of pids has refused a process or a thread; 0 where that cannot be known. */
int64_t limit_hits_pids(void);

/* Whether /workspace or /tmp has no space or no inode left. */
bool limit_hits_disk(void);
