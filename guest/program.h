/* Turns an exec request into a running program. For the keeper. */
#pragma once

#include "guest/keeper.h"

/* Returns 0, or the exit code that a shell would give (126 or 127), having said why on the job's
 * standard error. `prepare` is as in spawn.h. */
int program_start(const int fds[JOB_FD_COUNT], bool (*prepare)(void *arg), void *arg);
