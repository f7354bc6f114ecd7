/* A command, or a file job. A session runs one at a time, so there is one run.
 *
 *     none --open--> running --the program ends--> draining --its output is read--> none
 *
 * The reply to the latest run is kept. A worker that lost the channel sends the same request again
 * and gets that reply, or joins the run if it is still going; the command never starts twice. */
#pragma once

#include <sys/types.h>

#include "guest/base/poller.h"

void run_start(void);

/* There must be no run. */
bool run_begin(uint32_t stream, json_object *request, struct bytes input, struct error *err);

/* False unless the request is that of the latest run. */
bool run_join(uint32_t stream, const json_object *request);
void run_cancel(void);
void run_on_frame(const struct frame *frame);
void run_on_disconnect(void);
void run_on_child(pid_t pid, int status);
void run_watch(struct poller *poller);
void run_serve(const struct poller *poller);
bool run_is_active(void);

/* Forks the next job's shim, now that nothing waits for the guest. */
void run_prepare(void);
