/* Copies bytes both ways between two transports on the event loop, with backpressure. Each
 * direction holds at most one read, and none while it is idle. */
#pragma once

#include "lib/event/loop.h"
#include "lib/net/transport.h"

struct relay;

/* The transports are borrowed, and their `raw_input` is sent first. It calls `on_end` after an
 * error, when both directions have ended, or when one has and the other has long been silent. */
struct relay *relay_new(struct loop *loop, struct transport *one, struct transport *other,
                        loop_fn *on_end, void *arg);
void relay_free(struct relay *relay); /* takes NULL */
