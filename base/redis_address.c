#include "base/redis_address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "base/fs.h"
#include "base/url.h"
#include "proto/text.h"

#define CONNECT_SEC 3

static char *part_if_any(CURLU *url, CURLUPart part)
{
    AUTO_FREE char *text = url_part(url, part, CURLU_URLDECODE);
    return text && *text ? STEAL(text) : NULL;
}

bool redis_address_parse(struct redis_address *address, const char *text, struct error *err)
{
    *address = (struct redis_address){0};
    if (text_starts(text, "unix:///")) {
        address->socket_path = mem_strdup(text + strlen("unix://"));
        address->shown = mem_strdup(text);
        return true;
    }
    AUTO_URL CURLU *url = text_starts(text, "redis://") ? url_parse(text) : NULL;
    AUTO_FREE char *path = url ? part_if_any(url, CURLUPART_PATH) : NULL;
    if (!path || path[1 + strspn(path + 1, "0123456789")])
        return error_set(err, ERROR_SYSTEM,
                         "setting \"redis\" must look like "
                         "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] or unix:///PATH");

    AUTO_FREE char *host = part_if_any(url, CURLUPART_HOST);
    AUTO_FREE char *port = part_if_any(url, CURLUPART_PORT);
    address->host = *host == '[' ? mem_strndup(host + 1, strlen(host) - 2) : mem_strdup(host);
    address->port = mem_strdup(port ? port : "6379");
    address->user = part_if_any(url, CURLUPART_USER);
    address->password = part_if_any(url, CURLUPART_PASSWORD);
    address->database = path[1] ? mem_strdup(path + 1) : NULL;
    address->shown = mem_printf("%s:%s", host, address->port);
    return true;
}

static int connect_to(const struct sockaddr *peer, socklen_t len, struct error *err)
{
    const struct timeval patience = {.tv_sec = CONNECT_SEC};
    const int on = 1;
    AUTO_FD int fd = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
        connect(fd, peer, len) != 0) {
        errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
        error_system(err, "connecting");
        return -1;
    }
    if (peer->sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd_steal(&fd);
}

int redis_address_connect(const struct redis_address *address, struct error *err)
{
    if (address->socket_path) {
        struct sockaddr_un peer = {.sun_family = AF_UNIX};
        snprintf(peer.sun_path, sizeof peer.sun_path, "%s", address->socket_path);
        return connect_to((struct sockaddr *)&peer, sizeof peer, err);
    }
    struct addrinfo *peers;
    int failure = getaddrinfo(address->host, address->port,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &peers);
    if (failure) {
        error_set(err, ERROR_SYSTEM, "looking up the host: %s", gai_strerror(failure));
        return -1;
    }
    int fd = -1;
    for (struct addrinfo *peer = peers; peer && fd < 0; peer = peer->ai_next)
        fd = connect_to(peer->ai_addr, peer->ai_addrlen, err);
    freeaddrinfo(peers);
    return fd;
}

void redis_address_free(struct redis_address *address)
{
    free(address->host);
    free(address->port);
    free(address->socket_path);
    free(address->user);
    free(address->password);
    free(address->database);
    free(address->shown);
    *address = (struct redis_address){0};
}
