/* Copies bytes both ways between two transports on the event loop, with backpressure. Each
 * direction holds at most one read, and none while it is idle. */
#pragma once

#include "lib/event/loop.h"
#include "lib/net/transport.h"

struct relay;

/* The transports are borrowed, and their `raw_input` is sent first. */
struct relay_ends {
    struct transport *near;
    struct transport *far;
    bool near_cannot_half_close; /* so the end of what `far` sends ends the relay */
};

/* Calls `on_end` on an error, when both directions have ended, or when one has and the other has
 * been silent for a while. */
struct relay *relay_new(struct loop *loop, struct relay_ends ends, loop_fn *on_end, void *arg);
void relay_free(struct relay *relay); /* takes NULL */
