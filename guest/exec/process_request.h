/* Requests about named processes: write, read, signal, stop and list. A read waits for output, a
 * stop for the end, and a start for the pid or, with `first_read`, for a quick end. run.h tracks
 * them like any other run. */
#pragma once

#include "guest/exec/process.h"

struct pending_request;

/* Applies a write, a signal or a stop at once. Returns NULL on failure. */
struct pending_request *process_request_start(const struct exec_request *exec, struct bytes data,
                                              struct error *err);

/* For the request that has just started `process`. */
struct pending_request *process_request_await_start(struct process *process,
                                                    const struct exec_request *exec);

/* For a join of that request: a new reply with the present state, whose output goes to `raw`. */
json_object *process_request_join_start(struct process *process, const struct exec_request *exec,
                                        struct buf *raw);

/* Ends the wait: the reply will have the state and output of that moment. */
void process_request_cancel(struct pending_request *pending);
void process_request_watch(const struct pending_request *pending, struct poller *poller);

/* Returns a new process_reply once it is due, and appends its output to `raw`; until then NULL. */
json_object *process_request_serve(struct pending_request *pending, struct buf *raw);
void process_request_free(struct pending_request *pending);
