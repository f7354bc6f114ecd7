/* The `context` of an exec job: the working directory and the variables that its earlier commands
 * have set. */
#pragma once

#include "worker/session/exec.h"

/* Adds the context to the request, but for what the job's own fields override. A rerun gets
 * the context that the first run had. */
void shell_context_compose(struct composer *composer);

/* Adds to the outcome what there is to say of the context, and leaves that unchanged. */
void shell_context_report(struct job_run *job, const struct exec_reply *reply);

/* Adds to the context what the command has changed. */
void shell_context_commit(struct job_run *job, const struct exec_reply *reply);
