#include "lib/net/tunnel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"

static size_t full_window(uint32_t stream)
{
    return STREAM_IS_PORT(stream) ? PORT_WINDOW : TUNNEL_WINDOW;
}

struct tunnel tunnel_of(uint32_t stream, int fd)
{
    return (struct tunnel){
        .stream = stream, .fd = fd, .credit = full_window(stream), .window = full_window(stream)};
}

bool tunnel_on_frame(struct tunnel *tunnel, const struct frame *frame)
{
    if (frame->type == FRAME_CREDIT) {
        tunnel->credit += frame_credit(frame);
        return tunnel->credit <= full_window(tunnel->stream);
    }
    if (frame->type == FRAME_SHUT || frame->type == FRAME_CANCEL) {
        tunnel->is_shut = true;
        tunnel->is_orphan = tunnel->is_orphan || frame->type == FRAME_CANCEL;
        return true;
    }
    if (frame->type != FRAME_DATA || tunnel->is_shut || frame->payload.len > tunnel->window)
        return false;
    tunnel->window -= frame->payload.len;
    buf_add(&tunnel->unwritten, frame->payload.data, frame->payload.len);
    return true;
}

short tunnel_poll_events(const struct tunnel *tunnel)
{
    bool reads = tunnel->credit && !tunnel->has_read_all && !tunnel->is_orphan;
    return (short)((reads ? POLLIN : 0) | (tunnel->unwritten.len ? POLLOUT : 0));
}

/* A peer that has stopped reading may still send a response, so unwritten data is just dropped. */
static void write_some(struct tunnel *tunnel, struct buf *out)
{
    struct buf *data = &tunnel->unwritten;
    ssize_t len =
        data->len ? send(tunnel->fd, data->data, data->len, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
    buf_consume(data, len >= 0 ? (size_t)len : errno == EAGAIN ? 0 : data->len);
    if (tunnel->is_shut && !data->len && !tunnel->has_written_all) {
        shutdown(tunnel->fd, SHUT_WR);
        tunnel->has_written_all = true;
    }
    size_t used = tunnel->window + data->len;
    size_t full = full_window(tunnel->stream);
    if (!tunnel->is_shut && used <= full / 2) {
        frame_write_credit(out, tunnel->stream, full - used);
        tunnel->window += full - used;
    }
    if (!data->len)
        buf_free(data);
}

/* Returns how many bytes it has added, for which `data` has room. */
static size_t add_second_line(struct tunnel *tunnel, char *data, size_t len)
{
    char *end = memchr(data, '\n', len);
    if (!end)
        return 0;
    struct bytes line = bytes_of(STEAL(tunnel->second_line));
    memmove(end + 1 + line.len, end + 1, len - (size_t)(end + 1 - data));
    memcpy(end + 1, line.data, line.len);
    return line.len;
}

static bool read_some(struct tunnel *tunnel, struct buf *out)
{
    size_t reserved = tunnel->second_line ? strlen(tunnel->second_line) : 0;
    reserved = reserved < tunnel->credit ? reserved : 0;
    char *data = frame_reserve(out, tunnel->credit);
    ssize_t len = recv(tunnel->fd, data, tunnel->credit - reserved, MSG_DONTWAIT);
    if (len > 0) {
        len += reserved ? (ssize_t)add_second_line(tunnel, data, (size_t)len) : 0;
        frame_commit(out, FRAME_DATA, tunnel->stream, (size_t)len);
        tunnel->credit -= (size_t)len;
    } else if (len == 0) {
        frame_write(out, FRAME_SHUT, tunnel->stream, bytes_of(""));
        tunnel->has_read_all = true;
    }
    return len >= 0 || errno == EAGAIN;
}

bool tunnel_pump(struct tunnel *tunnel, struct buf *out)
{
    write_some(tunnel, out);
    if ((tunnel_poll_events(tunnel) & POLLIN) && !read_some(tunnel, out))
        return false;
    return !(tunnel->has_written_all && (tunnel->has_read_all || tunnel->is_orphan));
}

void tunnel_close(struct tunnel *tunnel, struct buf *out)
{
    if (out && !tunnel->is_orphan)
        frame_write(out, FRAME_CANCEL, tunnel->stream, bytes_of(""));
    fd_close(&tunnel->fd);
    buf_free(&tunnel->unwritten);
}
