/* One end of a tunnel: a socket whose bytes cross the channel within credit. The guest and the
 * worker each have one. SHUT half-closes it, and CANCEL closes it. Nothing here blocks. */
#pragma once

#include "lib/net/frame.h"

struct tunnel {
    uint32_t stream;
    int fd;                  /* -1 until there is a socket */
    const char *second_line; /* inserted after the first line that is read, or NULL */
    struct buf unwritten;    /* from the other end */
    size_t credit;           /* what may be sent */
    size_t window;           /* what the other end may send */
    bool has_read_all;
    bool has_written_all;
    bool is_shut;   /* the other end sends no more */
    bool is_orphan; /* the other end has closed */
};

struct tunnel tunnel_of(uint32_t stream, int fd);

/* False if the frame breaks the protocol. */
bool tunnel_on_frame(struct tunnel *tunnel, const struct frame *frame);

/* Moves what it can each way, and writes frames to `out`. False once it has ended. */
bool tunnel_pump(struct tunnel *tunnel, struct buf *out);

/* The poll events that it waits for. */
short tunnel_poll_events(const struct tunnel *tunnel);

/* Sends CANCEL, unless `out` is NULL. */
void tunnel_close(struct tunnel *tunnel, struct buf *out);
