/* Counts the kills of the kernel's OOM killer, and steers it away from the guest. */
#pragma once

#include <sys/types.h>

#include "lib/util/mem.h"

#define OOM_FD_COUNT 2

/* Call it while the process is dumpable. `counter` may be NULL. `fds` must stay open. */
void oom_start(const char *counter, int fds[OOM_FD_COUNT]);

/* How many processes have been killed so far; 0 where that cannot be known. */
int64_t oom_kills(void);

/* fork(), but the OOM killer picks the child and its descendants before the guest. */
pid_t oom_fork_victim(void);
