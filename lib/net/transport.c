#include "lib/net/transport.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"

const char transport_eof[] = "closed by the peer";

void transport_close(struct transport *transport)
{
    SSL_free(STEAL(transport->tls));
    if (transport->codec)
        transport->codec->free(transport->codec);
    transport->codec = NULL;
    buf_free(&transport->raw_input);
    fd_close(&transport->fd);
}

static struct io_result socket_result(ssize_t len, short direction)
{
    if (len >= 0)
        return (struct io_result){.len = (size_t)len};
    return errno == EAGAIN || errno == EINTR ? (struct io_result){.wants = direction}
                                             : (struct io_result){.end = strerrordesc_np(errno)};
}

struct io_result transport_tls_error(SSL *tls, int result)
{
    int number = errno;
    int kind = SSL_get_error(tls, result);
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return (struct io_result){.wants = kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT};
    if (kind == SSL_ERROR_SSL)
        return (struct io_result){.end = reason ? reason : "TLS failed"};
    bool broken = kind == SSL_ERROR_SYSCALL && number;
    return (struct io_result){.end = broken ? strerrordesc_np(number) : transport_eof};
}

/* Loops because OpenSSL transfers one TLS record per call. */
static struct io_result tls_transfer(SSL *tls, char *data, size_t len, short direction)
{
    struct io_result step = {0};
    size_t total = 0;
    ERR_clear_error();
    for (size_t moved; total < len; total += moved) {
        errno = 0;
        if (!(direction == POLLIN ? SSL_read_ex(tls, data + total, len - total, &moved)
                                  : SSL_write_ex(tls, data + total, len - total, &moved))) {
            step = transport_tls_error(tls, 0);
            break;
        }
    }
    step.len = total;
    return step;
}

struct io_result transport_read(struct transport *transport, struct buf *into, size_t max_len)
{
    char *room = buf_reserve(into, max_len);
    struct io_result step =
        transport->tls ? tls_transfer(transport->tls, room, max_len, POLLIN)
                       : socket_result(recv(transport->fd, room, max_len, MSG_DONTWAIT), POLLIN);
    if (!step.len && !step.wants && !step.end)
        step.end = transport_eof;
    buf_commit(into, step.len);
    return step;
}

struct io_result transport_write(struct transport *transport, struct bytes data)
{
    if (transport->tls)
        return tls_transfer(transport->tls, (char *)data.data, data.len, POLLOUT);
    struct io_result step = socket_result(
        send(transport->fd, data.data, data.len, MSG_NOSIGNAL | MSG_DONTWAIT), POLLOUT);
    if (step.len < data.len && !step.end)
        step.wants = POLLOUT;
    return step;
}

void transport_shut(struct transport *transport)
{
    if (transport->tls)
        SSL_shutdown(transport->tls);
    ERR_clear_error();
    shutdown(transport->fd, SHUT_WR);
}

bool transport_wait(const struct transport *transport, struct io_result step, int64_t deadline_ms,
                    struct error *err)
{
    if (step.end)
        return error_set(err, ERROR_SYSTEM, "%s", step.end);
    int64_t left_ms = deadline_ms - clock_ms();
    struct pollfd pollfd = {transport->fd, step.wants};
    return (left_ms > 0 && (!step.wants || poll(&pollfd, 1, (int)left_ms) != 0)) ||
           error_set(err, ERROR_SYSTEM, "timed out waiting for a response");
}
