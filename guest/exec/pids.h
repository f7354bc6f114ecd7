/* Every sandbox would give its first processes the same pids, so a client's request for a process
 * of an earlier sandbox would reach one of this. */
#pragma once

#include <stdint.h>

/* Uses up the pids to `last_pid`, within MAX_SKIPPED_PIDS. Only the first call does anything. */
void pids_skip_to(int64_t last_pid);
