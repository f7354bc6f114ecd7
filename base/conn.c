#include "base/conn.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_LEAST ((size_t)(4 * KIB))
#define READ_MOST ((size_t)(512 * KIB))

struct conn {
    int fd;
    struct watch *readable;
    struct watch *writable;
    struct buf input;
    struct buf output;
    size_t read_size; /* follows the traffic, so that a quiet connection stays small */
    bool stalled;     /* the socket took only part of the output */
    const struct conn_events *events;
    void *arg;
};

static void fail(struct conn *conn, const char *why)
{
    watch_stop(conn->readable);
    watch_stop(conn->writable);
    conn->events->on_close(conn->arg, why);
}

static void on_readable(void *arg)
{
    struct conn *conn = arg;
    ssize_t len = recv(conn->fd, buf_reserve(&conn->input, conn->read_size), conn->read_size, 0);
    if (len < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (len <= 0) {
        fail(conn, len ? strerrordesc_np(errno) : "closed by the other side");
        return;
    }
    if ((size_t)len == conn->read_size)
        conn->read_size = MIN(4 * conn->read_size, READ_MOST);
    buf_commit(&conn->input, (size_t)len);
    conn->events->on_input(conn->arg, &conn->input);
}

static void on_writable(void *arg)
{
    struct conn *conn = arg;
    ssize_t len = send(conn->fd, conn->output.data, conn->output.len, MSG_NOSIGNAL);
    if (len < 0 && errno != EAGAIN && errno != EINTR) {
        fail(conn, strerrordesc_np(errno));
        return;
    }
    buf_consume(&conn->output, (size_t)MAX(len, 0));
    if (conn->stalled == (conn->output.len > 0))
        return;
    conn->stalled = !conn->stalled;
    (conn->stalled ? watch_start : watch_stop)(conn->writable);
}

struct conn *conn_new(struct loop *loop, int fd, const struct conn_events *events, void *arg)
{
    struct conn *conn = mem_alloc(sizeof *conn);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    conn->fd = fd;
    conn->read_size = READ_LEAST;
    conn->events = events;
    conn->arg = arg;
    conn->readable = watch_readable(loop, fd, on_readable, conn);
    conn->writable = watch_writable(loop, fd, on_writable, conn);
    watch_start(conn->readable);
    return conn;
}

struct buf *conn_output(struct conn *conn)
{
    if (!conn->stalled)
        watch_soon(conn->writable);
    return &conn->output;
}

size_t conn_unsent(const struct conn *conn)
{
    return conn->output.len;
}

void conn_shrink(struct conn *conn)
{
    if (!conn->input.len) {
        buf_free(&conn->input);
        conn->read_size = READ_LEAST;
    }
    if (!conn->output.len)
        buf_free(&conn->output);
}

void conn_free(struct conn *conn)
{
    if (!conn)
        return;
    watch_free(conn->readable);
    watch_free(conn->writable);
    close(conn->fd);
    buf_free(&conn->input);
    buf_free(&conn->output);
    free(conn);
}
