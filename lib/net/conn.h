/* A socket on the event loop, with a buffer each way. libevent 2.1's bufferevent reads 4 KiB at a
 * time and takes a turn of the loop to write, which would slow both tar streams and short jobs. */
#pragma once

#include "lib/event/loop.h"
#include "lib/net/wire.h"

struct conn;

struct conn_events {
    /* Consumes what it can of `input`. It may free the connection. */
    void (*on_input)(void *arg, struct buf *input);
    /* The connection is of no more use, and the owner frees it. `reason` lasts for the call. */
    void (*on_close)(void *arg, const char *reason);
};

/* Takes over what `wire` holds. */
struct conn *conn_open(struct loop *loop, struct wire *wire, const struct conn_events *events,
                       void *arg);

/* The buffer to append to. It is sent when the current callbacks are done. Callers bound it. */
struct buf *conn_output(struct conn *conn);
size_t conn_unsent(const struct conn *conn);

/* Frees the memory of buffers that are empty. */
void conn_shrink(struct conn *conn);
void conn_free(struct conn *conn);
