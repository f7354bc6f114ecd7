/* A connected byte stream, as a pool thread hands it to the event loop. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

/* Framing that a carrier puts around the stream. Its own state starts with this. It runs on the
 * loop, so it never blocks. */
struct codec {
    /* Moves what it can from `raw` to `plain`. What the carrier must be answered goes to `raw_out`.
     * Returns NULL, or why the stream has ended, in a text that lives as long as the codec. NULL if
     * bytes arrive as they are. */
    const char *(*decode)(struct codec *codec, struct buf *raw, struct buf *plain,
                          struct buf *raw_out);

    /* Moves all of `plain` to `raw_out`. NULL if bytes leave as they are. */
    void (*encode)(struct codec *codec, struct buf *plain, struct buf *raw_out);
    void (*free)(struct codec *codec);
};

struct wire {
    int fd;               /* a socket */
    struct ssl_st *tls;   /* or NULL */
    struct codec *codec;  /* or NULL */
    struct buf raw_input; /* raw bytes that came with the carrier's handshake */
};

#define AUTO_WIRE CLEANUP(wire_close)

/* Takes a wire whose `fd` is -1, and leaves one. */
void wire_close(struct wire *wire);

/* How far a read or a write came. Bytes may have moved also if it then had to stop. */
struct wire_step {
    size_t len;
    short wants;     /* POLLIN or POLLOUT; with TLS, either for both directions */
    const char *end; /* why nothing more will move, in a static text */
};

/* These move raw bytes, and never block. Until a read wants something, TLS may hold bytes that the
 * socket does not show. After a write has had to wait, the next must start with the same bytes. */
struct wire_step wire_read(struct wire *wire, struct buf *into, size_t max_len);
struct wire_step wire_write(struct wire *wire, struct bytes data);

/* Translates the result of a failed OpenSSL I/O call. */
struct wire_step wire_tls_error(struct ssl_st *tls, int result);

/* Blocks until it is worth trying again after `step`. The deadline is on clock_ms. */
bool wire_await(const struct wire *wire, struct wire_step step, int64_t deadline_ms,
                struct error *err);
