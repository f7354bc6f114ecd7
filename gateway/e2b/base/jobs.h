/* The jobs of a call. Any number may be in flight. Those of one session arrive in their order. */
#pragma once

#include "gateway/e2b/base/call.h"

/* A record is valid during its callback. */
typedef void e2b_result_fn(struct e2b_call *call, json_object *result);

struct e2b_job_events {
    void (*on_output)(void *arg, json_object *record); /* may be NULL */
    void (*on_result)(void *arg, json_object *result);
};

/* A new job. `op` may be NULL. If the call has a sandbox, the job is for its session, which must
 * exist. */
json_object *e2b_job(const struct e2b_call *call, const char *type, const char *op);

/* The same, parallel, and as the user of the request's Basic authorization if it has one. */
json_object *e2b_user_job(const struct e2b_call *call, const char *type, const char *op);

/* Takes the job. `fn` may be NULL. If the job is invalid or Kafka fails, the call is refused: at
 * once, which false says, or later in place of the callback. */
bool e2b_send(struct e2b_call *call, json_object *job, e2b_result_fn *fn);
bool e2b_send_with(struct e2b_call *call, json_object *job, const struct e2b_job_events *events,
                   void *arg);

/* The code of a result's error, or ERROR_NONE. */
enum error_code e2b_error_of(const json_object *result);
int e2b_status_of(enum error_code code);

/* False if the result has an error. It has then refused the call. */
bool e2b_check(struct e2b_call *call, const json_object *result);

/* Stops their callbacks. */
void e2b_abandon_jobs(struct e2b_call *call);
