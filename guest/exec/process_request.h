/* A request about named processes. Several can be open at once, also while a command runs. A read
 * waits for output, and a stop for the end. */
#pragma once

#include "guest/base/poller.h"

void plea_open(uint32_t stream, json_object *request, struct bytes data);
void pleas_on_frame(const struct frame *frame);
void pleas_on_cut(void);
void pleas_watch(struct poller *poller);
void pleas_serve(void);
