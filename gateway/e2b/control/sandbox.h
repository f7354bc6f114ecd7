/* Finds the session of a sandbox, and describes it in E2B's terms. `info` is a `session_info`. */
#pragma once

#include "gateway/e2b/base/jobs.h"

/* A session's labels are the sandbox's metadata, and these. None tells the sandbox's id. */
#define LABEL_TEMPLATE "e2b.template"
#define LABEL_STARTED "e2b.started_at"
#define LABEL_REQUEST "e2b.request" /* a MAC of a request that had an Idempotency-Key */

enum e2b_state { E2B_GONE, E2B_RUNNING, E2B_PAUSED };

/* Past its deadline, a session counts as what the fleet is about to make of it. */
enum e2b_state e2b_state_of(const json_object *info);

bool e2b_key_has_profile(const struct api_key *key, const char *profile);

/* Asks for the status of the sandbox that the path names. `fn` passes it to e2b_found. */
void e2b_find(struct e2b_call *call, e2b_result_fn *fn);

/* The result's `info`. If the sandbox is gone, or its profile is not the key's, it has refused the
 * call and returns NULL. So does the second if it is paused. */
json_object *e2b_found(struct e2b_call *call, const json_object *result);
json_object *e2b_found_running(struct e2b_call *call, const json_object *result);

/* Finishes the call with 204, or with the result's error. */
void e2b_reply_done(struct e2b_call *call, json_object *result);

/* The exposure of every port among a result's `ports`, or NULL. */
json_object *e2b_exposure_in(const json_object *result);

bool e2b_is_own_label(const char *name);
const char *e2b_template_of(const json_object *info);
int64_t e2b_started_ms(const json_object *info); /* 0 if its label has been removed */

/* These return a new object. */
json_object *e2b_metadata_of(const json_object *info);
json_object *e2b_describe(const char *id, const json_object *info); /* as an item of a list */

/* What an SDK needs to use it, with the call's key. `exposure` may be NULL. */
json_object *e2b_describe_access(const struct e2b_call *call, const char *id,
                                 const json_object *info, const json_object *exposure);
