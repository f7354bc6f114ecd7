#include "lib/net/conn.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#define MIN_READ ((size_t)(4 * KIB))
#define MAX_READ ((size_t)(512 * KIB))

struct conn {
    struct transport transport;
    struct watch *readable;
    struct watch *writable;
    struct buf input;
    struct buf output;
    struct buf raw_output; /* only used with a codec that encodes */
    size_t read_size;      /* grows with the traffic, so that an idle connection stays small */
    short read_wants;
    short write_wants;
    bool is_write_watched;
    const char *end; /* why the stream ended; reported after all earlier input */
    const struct conn_events *events;
    void *arg;
};

static void fail(struct conn *conn, const char *reason)
{
    char copy[512]; /* `reason` may live in the codec, which on_close frees */
    snprintf(copy, sizeof copy, "%s", reason);
    watch_stop(conn->readable);
    watch_stop(conn->writable);
    conn->events->on_close(conn->arg, copy);
}

static void update_write_watch(struct conn *conn)
{
    bool needed = conn->read_wants == POLLOUT || conn->write_wants == POLLOUT;
    if (conn->is_write_watched != needed)
        (needed ? watch_start : watch_stop)(conn->writable);
    conn->is_write_watched = needed;
}

static void receive(struct conn *conn)
{
    struct codec *codec = conn->transport.codec;
    bool decodes = codec && codec->decode;
    struct io_result step = transport_read(
        &conn->transport, decodes ? &conn->transport.raw_input : &conn->input, conn->read_size);
    if (step.len == conn->read_size)
        conn->read_size = MIN(4 * conn->read_size, MAX_READ);
    conn->read_wants = step.wants;
    update_write_watch(conn);

    size_t raw_output_before = conn->raw_output.len;
    if (decodes)
        conn->end =
            codec->decode(codec, &conn->transport.raw_input, &conn->input, &conn->raw_output);
    conn->end = conn->end ? conn->end : step.end;
    if (conn->write_wants == POLLIN || conn->raw_output.len > raw_output_before)
        watch_soon(conn->writable);
    if (conn->end || (conn->transport.tls && !step.wants))
        watch_soon(conn->readable);
}

static void on_readable(void *arg)
{
    struct conn *conn = arg;
    size_t len_before = conn->input.len;
    if (!conn->end) {
        if (conn->transport.raw_input.len &&
            !(conn->transport.codec && conn->transport.codec->decode)) {
            buf_add(&conn->input, conn->transport.raw_input.data, conn->transport.raw_input.len);
            buf_free(&conn->transport.raw_input);
        }
        receive(conn);
    }
    if (conn->input.len > len_before)
        conn->events->on_input(conn->arg, &conn->input);
    else if (conn->end)
        fail(conn, conn->end);
}

static void on_writable(void *arg)
{
    struct conn *conn = arg;
    struct codec *codec = conn->transport.codec;
    struct buf *raw = codec && codec->encode ? &conn->raw_output : &conn->output;
    if (raw != &conn->output && conn->output.len)
        codec->encode(codec, &conn->output, raw);
    struct io_result step = {0};
    if (raw->len)
        step = transport_write(&conn->transport, buf_bytes(raw));
    if (step.end) {
        fail(conn, conn->end ? conn->end : step.end);
        return;
    }
    buf_consume(raw, step.len);
    conn->write_wants = step.wants;
    update_write_watch(conn);
    if (conn->read_wants == POLLOUT)
        watch_soon(conn->readable);
}

struct conn *conn_open(struct loop *loop, struct transport *transport,
                       const struct conn_events *events, void *arg)
{
    ASSERT_ON_LOOP();
    struct conn *conn = mem_alloc(sizeof *conn);
    int fd = transport->fd;
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    conn->transport = *transport;
    *transport = (struct transport){.fd = -1};
    conn->read_size = MIN_READ;
    conn->events = events;
    conn->arg = arg;
    conn->readable = watch_readable(loop, fd, on_readable, conn);
    conn->writable = watch_writable(loop, fd, on_writable, conn);
    watch_start(conn->readable);
    if (conn->transport.tls || conn->transport.raw_input.len)
        watch_soon(conn->readable);
    return conn;
}

struct buf *conn_output(struct conn *conn)
{
    ASSERT_ON_LOOP();
    if (!conn->write_wants)
        watch_soon(conn->writable);
    return &conn->output;
}

size_t conn_unsent(const struct conn *conn)
{
    ASSERT_ON_LOOP();
    return conn->output.len + conn->raw_output.len;
}

void conn_shrink(struct conn *conn)
{
    ASSERT_ON_LOOP();
    struct buf *buffers[] = {&conn->input, &conn->output, &conn->transport.raw_input,
                             &conn->raw_output};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        if (!buffers[i]->len)
            buf_free(buffers[i]);
    if (!conn->input.len)
        conn->read_size = MIN_READ;
}

void conn_free(struct conn *conn)
{
    if (!conn)
        return;
    ASSERT_ON_LOOP();
    watch_free(conn->readable);
    watch_free(conn->writable);
    transport_close(&conn->transport);
    buf_free(&conn->input);
    buf_free(&conn->output);
    buf_free(&conn->raw_output);
    free(conn);
}
