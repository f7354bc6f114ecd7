/* Runs a job as a shell runs a program in the foreground: its output is shown as it comes, and
 * Ctrl-C cancels it. */
#pragma once

#include "cli/common/command.h"

struct foreground {
    json_object *result; /* NULL if none came */
    int write_errno;     /* of the first failure to pass output on */
    bool has_gap;
};

#define AUTO_FOREGROUND CLEANUP(foreground_free)

/* A streaming job with the options that `exec` and `code` share. NULL if one is invalid. */
json_object *foreground_new_job(const struct invocation *call, const char *type, struct error *err);

/* Sends the job and waits. Fails only if there is no result. */
bool foreground_run(struct foreground *run, const struct invocation *call, json_object *job,
                    struct error *err);

/* Reports the result's warnings and error. Returns `completed_code` if the job completed, and
 * otherwise the code for what happened. That is never 0 if output was lost. */
int foreground_exit_code(const struct foreground *run, int completed_code, struct error *err);

void foreground_free(struct foreground *run);
