/* The guest's end of the tunnels that the worker opens to ports on the sandbox's loopback. */
#pragma once

#include "guest/base/poller.h"

void ports_on_frame(const struct frame *frame);
void ports_on_disconnect(void);
void ports_watch(struct poller *poller);
void ports_serve(const struct poller *poller);
