/* envd's process service, as `process` jobs. */
#pragma once

#include "gateway/e2b/base/jobs.h"
#include "gateway/e2b/process/messages.h"

/* A program may go without input, and its client without reading, for as long as they like. This
 * only bounds what a client that has gone silent can keep. */
#define MAX_STALL_MS 3600000

/* output.c */
void envd_start(struct e2b_call *call);
void envd_connect(struct e2b_call *call);

/* input.c */
void envd_send_input(struct e2b_call *call);
void envd_stream_input(struct e2b_call *call);

/* unary.c */
void envd_list(struct e2b_call *call);
void envd_send_signal(struct e2b_call *call);
void envd_update(struct e2b_call *call);
void envd_close_stdin(struct e2b_call *call);

/* The pid that the body's `process` selects. With 0 it has refused the call, or it is looking a tag
 * up, and will call the route's handler again with the pid in the body. */
int64_t envd_select(struct e2b_call *call);

json_object *envd_job(const struct e2b_call *call, const char *op, int64_t pid);
