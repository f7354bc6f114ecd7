#pragma once

#include "gateway/core/call.h"
#include "proto/job.h"

/* Finishes the call with 202 and the state of a job that has no result yet. */
void job_state_reply(struct http_call *call, const struct envelope *envelope, const char *state);
