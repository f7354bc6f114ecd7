/* Dispatches an exec request: joins it to what it already started, or starts a run (run.h) or a
 * named process (process.h), or answers without starting anything. */
#pragma once

#include "lib/net/frame.h"

void exec_open(uint32_t stream, json_object *message, struct bytes input);
void exec_on_frame(const struct frame *frame);
void exec_on_disconnect(void);

/* Starts the request that waited for a stale run to end. */
void exec_serve(void);
