/* A command, or a file job. A session runs one at a time, so there is one run.
 *
 * The reply to the latest run is kept. After a disconnect, the worker resends the request and gets
 * that reply, or joins the run if it is still active. The command never starts twice. */
#pragma once

#include <sys/types.h>

#include "guest/base/poller.h"
#include "proto/guest.h"

/* Starts an exec_request. No run may be active. */
bool run_start(uint32_t stream, json_object *message, struct bytes input, bool made_workdir,
               struct error *err);

/* False unless the request is that of the latest run. */
bool run_join(uint32_t stream, const struct exec_request *request);
void run_cancel(void);
void run_on_frame(const struct frame *frame);
void run_on_disconnect(void);
void run_on_wait(pid_t pid, int status);
void run_watch(struct poller *poller);
void run_serve(const struct poller *poller);
bool run_is_active(void);

/* The next job's shim is forked ahead of time: after a request for one, when the loop is idle. */
void run_request_shim(void);
void run_prefork_shim(void);
