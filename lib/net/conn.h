/* A buffered socket on the event loop. libevent 2.1's bufferevent reads 4 KiB at a time and takes a
 * loop iteration to write, which would slow both tar streams and short jobs. */
#pragma once

#include "lib/event/loop.h"
#include "lib/net/transport.h"

struct conn;

struct conn_events {
    /* Consumes what it can of `input`. It may free the connection. */
    void (*on_input)(void *arg, struct buf *input);
    /* The connection has ended, and the owner must free it. `reason` is valid during the call. */
    void (*on_close)(void *arg, const char *reason);
};

/* Takes ownership of the contents of `transport`. */
struct conn *conn_open(struct loop *loop, struct transport *transport,
                       const struct conn_events *events, void *arg);

/* The output buffer, which is flushed after the current callbacks. Callers must bound it. */
struct buf *conn_output(struct conn *conn);
size_t conn_unsent(const struct conn *conn);

/* Frees the memory of buffers that are empty. */
void conn_shrink(struct conn *conn);
void conn_free(struct conn *conn);
