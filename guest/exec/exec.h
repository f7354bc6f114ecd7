/* The exec request, until it has become a run of run.h or a named process, or has been answered
 * without one. */
#pragma once

#include "guest/base/poller.h"

void exec_open(uint32_t stream, json_object *request, struct bytes input);
void exec_on_frame(const struct frame *frame);
void exec_on_disconnect(void);

/* Starts the one that waited for an earlier run to end. */
void exec_serve(void);
