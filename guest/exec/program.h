/* Turns an exec request into a running program. For the shim. */
#pragma once

#include "guest/exec/shim.h"

#define PROGRAM_FINDS_NO_ROOM (-1) /* the sandbox is at its limit of processes */

/* Returns 0, that, or the exit code that a shell would give (126 or 127), having said why on the
 * job's standard error. `prepare` is as in spawn.h. */
int program_start(json_object *request, const int fds[JOB_FD_COUNT], bool (*prepare)(void *arg),
                  void *arg);
