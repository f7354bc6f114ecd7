#include "lib/net/wire.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/net/tls.h"
#include "lib/util/clock.h"

void wire_close(struct wire *wire)
{
    SSL_free(STEAL(wire->tls));
    if (wire->codec)
        wire->codec->free(wire->codec);
    wire->codec = NULL;
    buf_free(&wire->early);
    fd_close(&wire->fd);
}

static struct wire_step explain(ssize_t len, short direction)
{
    if (len >= 0)
        return (struct wire_step){.len = (size_t)len};
    return errno == EAGAIN || errno == EINTR ? (struct wire_step){.awaits = direction}
                                             : (struct wire_step){.end = strerrordesc_np(errno)};
}

/* OpenSSL moves one record in a call. */
static struct wire_step move_records(SSL *tls, char *data, size_t len, short direction)
{
    struct wire_step step = {0};
    size_t total = 0;
    ERR_clear_error();
    for (size_t moved; total < len; total += moved) {
        errno = 0;
        if (!(direction == POLLIN ? SSL_read_ex(tls, data + total, len - total, &moved)
                                  : SSL_write_ex(tls, data + total, len - total, &moved))) {
            step = tls_explain(tls, 0);
            break;
        }
    }
    step.len = total;
    return step;
}

struct wire_step wire_read(struct wire *wire, struct buf *into, size_t most)
{
    char *room = buf_reserve(into, most);
    struct wire_step step = wire->tls ? move_records(wire->tls, room, most, POLLIN)
                                      : explain(recv(wire->fd, room, most, MSG_DONTWAIT), POLLIN);
    if (!step.len && !step.awaits && !step.end)
        step.end = WIRE_CLOSED;
    buf_commit(into, step.len);
    return step;
}

struct wire_step wire_write(struct wire *wire, struct bytes data)
{
    if (wire->tls)
        return move_records(wire->tls, (char *)data.data, data.len, POLLOUT);
    struct wire_step step =
        explain(send(wire->fd, data.data, data.len, MSG_NOSIGNAL | MSG_DONTWAIT), POLLOUT);
    if (step.len < data.len && !step.end)
        step.awaits = POLLOUT;
    return step;
}

bool wire_await(const struct wire *wire, struct wire_step step, int64_t deadline_ms,
                struct error *err)
{
    if (step.end)
        return error_set(err, ERROR_SYSTEM, "%s", step.end);
    int64_t left_ms = deadline_ms - clock_ms();
    struct pollfd waited = {wire->fd, step.awaits};
    return (left_ms > 0 && (!step.awaits || poll(&waited, 1, (int)left_ms) != 0)) ||
           error_set(err, ERROR_SYSTEM, "no answer in time");
}
