/* A cell of Python: it waits for its context's interpreter, runs there, and is interrupted by a
 * timeout or a cancel. command.h captures its output as for a program. */
#pragma once

#include "guest/base/poller.h"
#include "proto/guest.h"

struct cell;

/* For an exec_request that has a `cell`. Its timeout includes the wait for its turn. */
struct cell *cell_new(json_object *message, struct bytes code);
void cell_cancel(struct cell *cell);
void cell_watch(const struct cell *cell, struct poller *poller);

/* Returns whether it has ended. */
bool cell_serve(struct cell *cell);

/* The pipe of standard output (0) or error (1), which stays the interpreter's. -1 before its turn.
 */
int cell_pipe(const struct cell *cell, size_t index);

/* After its end: frees it, and with that the interpreter for the next cell. It takes over
 * `output`, an exec_reply with the output, and returns a new one that also says how the cell ended,
 * or an error_reply. The cell_answer is appended to `raw`. */
json_object *cell_finish(struct cell *cell, json_object *output, struct buf *raw);
