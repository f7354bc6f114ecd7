/* The guest's end of the channel. A new connection replaces the old one once it has shown the
 * secret and a fence that is not older. */
#pragma once

#include "guest/guest.h"

struct link_events {
    void (*on_frame)(const struct frame *frame);
    void (*on_cut)(void); /* every stream is gone */
};

void link_start(int listener, const char *secret, const struct link_events *events);
void link_watch(struct poller *poller);
void link_serve(const struct poller *poller);

/* Where to write frames. Credit bounds it. link_flush sends what the socket takes. */
struct buf *link_output(void);
void link_flush(void);

/* Sends a reply that holds only an error. */
void link_refuse(uint32_t stream, const struct error *err);

/* When a worker last spoke, on clock_ms. */
int64_t link_heard_ms(void);
