#include "lib/net/connect.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>

#include "lib/fs/fs.h"

static int connect_to(const struct sockaddr *peer, socklen_t len, int timeout_sec,
                      struct error *err)
{
    const struct timeval timeout = {.tv_sec = timeout_sec};
    const int on = 1;
    AUTO_FD int fd = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
        connect(fd, peer, len) != 0) {
        errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
        error_system(err, "connecting");
        return -1;
    }
    if (peer->sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd_steal(&fd);
}

int connect_unix(const char *path, int timeout_sec, struct error *err)
{
    struct sockaddr_un peer = {.sun_family = AF_UNIX};
    snprintf(peer.sun_path, sizeof peer.sun_path, "%s", path);
    return connect_to((struct sockaddr *)&peer, sizeof peer, timeout_sec, err);
}

int connect_tcp(const char *host, const char *port, int timeout_sec, struct error *err)
{
    return connect_tcp_filtered(host, port, timeout_sec, NULL, NULL, err);
}

int connect_tcp_filtered(const char *host, const char *port, int timeout_sec,
                         bool (*is_allowed)(const void *arg, const struct sockaddr *address),
                         const void *arg, struct error *err)
{
    struct addrinfo *peers;
    int failure = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &peers);
    if (failure) {
        error_set(err, ERROR_SYSTEM, "looking up the host: %s", gai_strerror(failure));
        return -1;
    }
    int fd = -1;
    if (is_allowed)
        error_set(err, ERROR_URL_NOT_ALLOWED, "none of its addresses is allowed");
    for (struct addrinfo *peer = peers; peer && fd < 0; peer = peer->ai_next)
        if (!is_allowed || is_allowed(arg, peer->ai_addr))
            fd = connect_to(peer->ai_addr, peer->ai_addrlen, timeout_sec, err);
    freeaddrinfo(peers);
    return fd;
}
