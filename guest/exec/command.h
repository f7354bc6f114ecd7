/* A running command, file job or cell: its supervised child or its cell.h, and the capture and
 * streaming of its output. run.h tracks it, and keeps its reply. */
#pragma once

#include "guest/base/poller.h"
#include "proto/guest.h"

struct command;

/* Starts an exec_request. Its output is streamed on `stream` unless that is 0. NULL on failure.
 * Its input is a duplicate of the file `upload`, or if that is -1, `input`. */
struct command *command_start(json_object *message, struct bytes input, int upload, uint32_t stream,
                              uid_t user, bool made_workdir, struct error *err);
void command_cancel(struct command *command);
void command_add_credit(struct command *command, size_t bytes);
void command_stop_streaming(struct command *command);
void command_watch(const struct command *command, struct poller *poller);

/* Returns a new exec_reply once it has ended, and appends its output to `raw`; until then NULL. */
json_object *command_serve(struct command *command, const struct poller *poller, struct buf *raw);

/* Only after its reply. */
void command_free(struct command *command);
