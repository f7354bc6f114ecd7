/* The set of runs. Each exec request is one: a command, a file job, the start of a named process,
 * or a request about one. docs/channel.md has the rules.
 *
 * A run starts at most once for its id. It continues across a disconnect, and its reply is kept
 * until the worker acknowledges it, so a worker can join it from a new connection. */
#pragma once

#include "guest/base/poller.h"

/* Starts an exec_request, or joins the run that has its id. */
void runs_open(uint32_t stream, json_object *message, struct bytes input);
void runs_acknowledge(struct bytes id);

/* For a halt: cancels the commands and file jobs, and the runs that have not started. */
void runs_cancel_commands(void);

void runs_on_frame(const struct frame *frame);
void runs_on_disconnect(void);
void runs_watch(struct poller *poller);
void runs_serve(const struct poller *poller);
