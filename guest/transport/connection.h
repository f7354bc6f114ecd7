/* The guest's end of the channel. The first connection, which comes before any job has run, tells
 * it the secret. A later one replaces the last once it has shown that, and a fence that is not
 * older. */
#pragma once

#include "guest/base/poller.h"

struct connection_events {
    void (*on_hello)(const json_object *hello);
    void (*on_frame)(const struct frame *frame);
    void (*on_disconnect)(void); /* every stream is gone */
};

void connection_start(int listener, const struct connection_events *events);
void connection_watch(struct poller *poller);
void connection_serve(const struct poller *poller);

/* Where to write frames. Credit bounds it. connection_flush sends what the channel takes. */
struct buf *connection_output(void);
void connection_flush(void);

/* Whether a worker is there, and has read most of what it was sent. */
bool connection_has_room(void);

/* Sends a reply that holds only an error. */
void connection_reply_error(uint32_t stream, const struct error *err);

/* When the grace time ends, on clock_ms. Only a hello or a ping puts it off, since a worker sends
 * those only while it holds its lease. */
int64_t connection_deadline_ms(void);
