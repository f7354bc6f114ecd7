/* Spawns the program of an exec request. Called in the shim. */
#pragma once

#include "guest/base/user.h"
#include "proto/guest.h"

/* Only the shell of a command with a context gets JOB_REPORT; see context.h. */
enum { JOB_STDIN, JOB_STDOUT, JOB_STDERR, JOB_REPORT, JOB_FD_COUNT };

#define PROGRAM_OUT_OF_PIDS (-1)

/* Returns 0, PROGRAM_OUT_OF_PIDS, or the exit code that a shell would give (126 or 127) after
 * printing the cause to the job's standard error. `prepare` is as in spawn.h. In a sandbox with
 * root, the caller has assumed the identity of `user`; otherwise that is NULL. */
int program_start(const struct exec_request *request, const struct user *user,
                  const int fds[JOB_FD_COUNT], bool (*prepare)(void *arg), void *arg);
