#include "lib/net/wire.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"

#define PEER_CLOSED "closed by the peer"

void wire_close(struct wire *wire)
{
    SSL_free(STEAL(wire->tls));
    if (wire->codec)
        wire->codec->free(wire->codec);
    wire->codec = NULL;
    buf_free(&wire->raw_input);
    fd_close(&wire->fd);
}

static struct wire_step socket_result(ssize_t len, short direction)
{
    if (len >= 0)
        return (struct wire_step){.len = (size_t)len};
    return errno == EAGAIN || errno == EINTR ? (struct wire_step){.wants = direction}
                                             : (struct wire_step){.end = strerrordesc_np(errno)};
}

struct wire_step wire_tls_error(SSL *tls, int result)
{
    int number = errno;
    int kind = SSL_get_error(tls, result);
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return (struct wire_step){.wants = kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT};
    if (kind == SSL_ERROR_SSL)
        return (struct wire_step){.end = reason ? reason : "TLS failed"};
    bool broken = kind == SSL_ERROR_SYSCALL && number;
    return (struct wire_step){.end = broken ? strerrordesc_np(number) : PEER_CLOSED};
}

/* Loops because OpenSSL transfers one TLS record per call. */
static struct wire_step tls_transfer(SSL *tls, char *data, size_t len, short direction)
{
    struct wire_step step = {0};
    size_t total = 0;
    ERR_clear_error();
    for (size_t moved; total < len; total += moved) {
        errno = 0;
        if (!(direction == POLLIN ? SSL_read_ex(tls, data + total, len - total, &moved)
                                  : SSL_write_ex(tls, data + total, len - total, &moved))) {
            step = wire_tls_error(tls, 0);
            break;
        }
    }
    step.len = total;
    return step;
}

struct wire_step wire_read(struct wire *wire, struct buf *into, size_t max_len)
{
    char *room = buf_reserve(into, max_len);
    struct wire_step step =
        wire->tls ? tls_transfer(wire->tls, room, max_len, POLLIN)
                  : socket_result(recv(wire->fd, room, max_len, MSG_DONTWAIT), POLLIN);
    if (!step.len && !step.wants && !step.end)
        step.end = PEER_CLOSED;
    buf_commit(into, step.len);
    return step;
}

struct wire_step wire_write(struct wire *wire, struct bytes data)
{
    if (wire->tls)
        return tls_transfer(wire->tls, (char *)data.data, data.len, POLLOUT);
    struct wire_step step =
        socket_result(send(wire->fd, data.data, data.len, MSG_NOSIGNAL | MSG_DONTWAIT), POLLOUT);
    if (step.len < data.len && !step.end)
        step.wants = POLLOUT;
    return step;
}

bool wire_await(const struct wire *wire, struct wire_step step, int64_t deadline_ms,
                struct error *err)
{
    if (step.end)
        return error_set(err, ERROR_SYSTEM, "%s", step.end);
    int64_t left_ms = deadline_ms - clock_ms();
    struct pollfd pollfd = {wire->fd, step.wants};
    return (left_ms > 0 && (!step.wants || poll(&pollfd, 1, (int)left_ms) != 0)) ||
           error_set(err, ERROR_SYSTEM, "no answer in time");
}
