#include "lib/net/listen.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#include "lib/fs/fs.h"

static int listen_at(const char *host, const char *port, struct error *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int failure = getaddrinfo(host, port, &hints, &found);
    if (failure) {
        error_set(err, ERROR_SYSTEM, "looking up %s: %s", host, gai_strerror(failure));
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (fd < 0 || bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0) {
        error_system(err, "listening on %s port %s", host, port);
        fd_close(&fd);
    }
    freeaddrinfo(found);
    return fd;
}

int listen_on(const char *address, struct error *err)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : "";
    if (!*port || port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > UINT16_MAX) {
        error_set(err, ERROR_SYSTEM,
                  "the address must be HOST:PORT, or :PORT for every host, but is \"%s\"", address);
        return -1;
    }
    if (colon == address) {
        struct error ignored;
        int fd = listen_at("::", port, &ignored);
        return fd >= 0 ? fd : listen_at("0.0.0.0", port, err);
    }
    size_t brackets = *address == '[' && colon[-1] == ']';
    AUTO_FREE char *host =
        mem_strndup(address + brackets, (size_t)(colon - address) - 2 * brackets);
    return listen_at(host, port, err);
}

char *listen_address(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &len) == 0)
        getnameinfo((struct sockaddr *)&address, len, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return strchr(host, ':') ? mem_printf("[%s]:%s", host, port) : mem_printf("%s:%s", host, port);
}

void socket_keep_alive(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){30}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){3}, sizeof(int));
}

void socket_reset_on_close(int fd, bool is_on)
{
    struct linger linger = {.l_onoff = is_on};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}
