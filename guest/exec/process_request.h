/* Requests about named processes: write, read, stop and list. A read waits for output, and a stop
 * for the end. run.h tracks them like any other run. */
#pragma once

#include "guest/base/poller.h"
#include "proto/guest.h"

struct pending_request;

/* Applies a write or a stop at once. Returns NULL on failure. */
struct pending_request *process_request_start(const struct exec_request *exec, struct bytes data,
                                              struct error *err);

/* Ends the wait: the reply will have the state and output of that moment. */
void process_request_cancel(struct pending_request *pending);
void process_request_watch(const struct pending_request *pending, struct poller *poller);

/* Returns a new process_reply once it is due, and appends its output to `raw`; until then NULL. */
json_object *process_request_serve(struct pending_request *pending, struct buf *raw);
void process_request_free(struct pending_request *pending);
