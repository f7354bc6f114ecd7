/* A connected byte stream: a socket with optional TLS and framing. A pool thread sets it up and
 * hands it to the event loop. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

/* Framing around the stream, such as WebSocket. An implementation embeds this as its first member.
 * It runs on the loop, so it must not block. */
struct codec {
    /* Decodes what it can from `raw` into `plain`, and appends protocol replies to `raw_out`.
     * Returns NULL, or why the stream ended, in a string that lives as long as the codec. The
     * pointer is NULL if input is not framed. */
    const char *(*decode)(struct codec *codec, struct buf *raw, struct buf *plain,
                          struct buf *raw_out);

    /* Encodes all of `plain` into `raw_out`. NULL if output is not framed. */
    void (*encode)(struct codec *codec, struct buf *plain, struct buf *raw_out);
    void (*free)(struct codec *codec);
};

struct transport {
    int fd;               /* a socket */
    struct ssl_st *tls;   /* or NULL */
    struct codec *codec;  /* or NULL */
    struct buf raw_input; /* not yet decoded, such as bytes that followed the handshake */
};

#define AUTO_TRANSPORT CLEANUP(transport_close)

/* Idempotent: accepts an `fd` of -1, and sets it to -1. */
void transport_close(struct transport *transport);

/* The result of a read or write. `len` may be nonzero even if `wants` or `end` is set. */
struct io_result {
    size_t len;
    short wants;     /* POLLIN or POLLOUT; with TLS, a read or a write may want either */
    const char *end; /* why the stream ended, as a static string */
};

extern const char transport_eof[]; /* the `end` of a stream that its peer has closed in order */

/* Non-blocking I/O below the codec. Read until `wants` is set: TLS may buffer bytes that poll does
 * not show. After a write sets `wants`, the next write must start with the same bytes. */
struct io_result transport_read(struct transport *transport, struct buf *into, size_t max_len);
struct io_result transport_write(struct transport *transport, struct bytes data);

/* Tells the peer that no more will be written. */
void transport_shut(struct transport *transport);

/* Translates the result of a failed OpenSSL I/O call. */
struct io_result transport_tls_error(struct ssl_st *tls, int result);

/* Blocks until the I/O that returned `step` can be retried. The deadline is in clock_ms time. */
bool transport_wait(const struct transport *transport, struct io_result step, int64_t deadline_ms,
                    struct error *err);
