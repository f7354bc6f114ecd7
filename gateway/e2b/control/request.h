/* Reads what requests to the control plane have in common. A function that returns false has
 * refused the call. */
#pragma once

#include "gateway/e2b/base/call.h"
#include "lib/util/message.h"

#define DEFAULT_TIMEOUT_SEC 300
#define NEXT_TOKEN_HEADER "X-Next-Token"

#define F_TIMEOUT(F) F(INTEGER, timeout, .max = INT32_MAX, .fallback = DEFAULT_TIMEOUT_SEC)
#define F_SIZE(F) F(INTEGER, cpuCount, .min = 1) F(INTEGER, memoryMB, .min = 1)
#define F_RETENTION(F) F(INTEGER, pausedRetentionSeconds, .min = 1)

/* Replaces the body with its normal form. An unknown field is refused, since ignoring one of a
 * newer SDK could be unsafe. */
bool e2b_check_body(struct e2b_call *call, const struct field *fields);

/* Leaves *value as it is if the query lacks the parameter. A negative one is refused. */
bool e2b_query_number(struct e2b_call *call, const char *name, int64_t *value);

/* The size of a list's page. */
bool e2b_query_limit(struct e2b_call *call, size_t *limit);

/* Sets a job's `field` from a timeout, which may be 0. */
void e2b_job_set_ttl(json_object *job, const char *field, int64_t timeout);

/* Sets a job's limits from those of F_SIZE that `body` has. Returns whether it has one. */
bool e2b_job_set_size(json_object *job, const json_object *body);
