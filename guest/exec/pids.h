/* Every sandbox would give its first processes the same pids, so a client's request for a process
 * of an earlier sandbox would reach one of this. */
#pragma once

#include <stdint.h>

/* Uses up the pids to `last_pid`, modulo MAX_SKIPPED_PIDS. It blocks for each, so only a shim calls
 * it. */
void pids_skip_to(int64_t last_pid);
