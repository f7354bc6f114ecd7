/* The kernel's killing of processes when the sandbox is out of memory. */
#pragma once

#include <sys/types.h>

#include "lib/util/mem.h"

#define OOM_FD_COUNT 2

/* Call it while the process is dumpable. `counter` may be NULL. Tells which descriptors it keeps.
 */
void oom_start(const char *counter, int fds[OOM_FD_COUNT]);

/* How many processes have been killed so far; 0 where that cannot be known. */
int64_t oom_kills(void);

/* fork(), for a child that the kernel will kill before the guest, as it will its descendants. */
pid_t oom_fork_victim(void);
