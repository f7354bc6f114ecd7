/* The `context` of an exec job: the working directory and the variables that its earlier commands
 * have set. */
#pragma once

#include "worker/session/exec.h"

/* Adds the context to the request, but for what the job's own fields override. */
void shell_context_compose(struct composer *composer);

/* Adds to the context what the command has changed. */
void shell_context_report(struct job_run *job, const struct exec_reply *reply);
