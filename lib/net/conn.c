#include "lib/net/conn.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#define MIN_READ ((size_t)(4 * KIB))
#define MAX_READ ((size_t)(512 * KIB))

struct conn {
    struct wire wire;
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
    struct codec *codec = conn->wire.codec;
    bool decodes = codec && codec->decode;
    struct wire_step step =
        wire_read(&conn->wire, decodes ? &conn->wire.raw_input : &conn->input, conn->read_size);
    if (step.len == conn->read_size)
        conn->read_size = MIN(4 * conn->read_size, MAX_READ);
    conn->read_wants = step.wants;
    update_write_watch(conn);

    size_t raw_output_before = conn->raw_output.len;
    if (decodes)
        conn->end = codec->decode(codec, &conn->wire.raw_input, &conn->input, &conn->raw_output);
    conn->end = conn->end ? conn->end : step.end;
    if (conn->write_wants == POLLIN || conn->raw_output.len > raw_output_before)
        watch_soon(conn->writable);
    if (conn->end || (conn->wire.tls && !step.wants))
        watch_soon(conn->readable);
}

static void on_readable(void *arg)
{
    struct conn *conn = arg;
    size_t len_before = conn->input.len;
    if (!conn->end) {
        if (conn->wire.raw_input.len && !(conn->wire.codec && conn->wire.codec->decode)) {
            buf_add(&conn->input, conn->wire.raw_input.data, conn->wire.raw_input.len);
            buf_free(&conn->wire.raw_input);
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
    struct codec *codec = conn->wire.codec;
    struct buf *raw = codec && codec->encode ? &conn->raw_output : &conn->output;
    if (raw != &conn->output && conn->output.len)
        codec->encode(codec, &conn->output, raw);
    struct wire_step step = {0};
    if (raw->len)
        step = wire_write(&conn->wire, buf_bytes(raw));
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

struct conn *conn_open(struct loop *loop, struct wire *wire, const struct conn_events *events,
                       void *arg)
{
    ASSERT_ON_LOOP();
    struct conn *conn = mem_alloc(sizeof *conn);
    int fd = wire->fd;
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    conn->wire = *wire;
    *wire = (struct wire){.fd = -1};
    conn->read_size = MIN_READ;
    conn->events = events;
    conn->arg = arg;
    conn->readable = watch_readable(loop, fd, on_readable, conn);
    conn->writable = watch_writable(loop, fd, on_writable, conn);
    watch_start(conn->readable);
    if (conn->wire.tls || conn->wire.raw_input.len)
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
    struct buf *buffers[] = {&conn->input, &conn->output, &conn->wire.raw_input, &conn->raw_output};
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
    wire_close(&conn->wire);
    buf_free(&conn->input);
    buf_free(&conn->output);
    buf_free(&conn->raw_output);
    free(conn);
}
