/* For commands that send one job at a time and wait for each. */
#pragma once

#include "cli/client/job_client.h"
#include "cli/common/command.h"

struct caller {
    const struct invocation *call;
    struct client *client;
    double timeout_sec;
};

#define AUTO_CALLER CLEANUP(caller_close)

bool caller_open(struct caller *caller, const struct invocation *call, struct error *err);
void caller_close(struct caller *caller);

/* A new job with the command's --tenant and --profile. `op` may be NULL. */
json_object *client_new_job(const struct caller *caller, const char *type, const char *op);

/* Sends the job, and meanwhile shows `doing` on a terminal. Returns the result for the caller to
 * release, or NULL with the job's error unless it is `completed`. */
json_object *client_run_job(struct caller *caller, json_object *job, const char *doing,
                            struct error *err);

/* False, with the job's error, unless the result is `completed`. */
bool result_check(const json_object *result, struct error *err);

#define EXIT_TIMED_OUT 124
#define EXIT_SIGNALLED 128

/* What a shell would give for the program that the result is about. */
int result_exit_code(const json_object *result);

/* Logs the result's warnings. */
void result_log_warnings(const json_object *result);
