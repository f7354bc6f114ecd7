#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/httpd/private.h"

#define LINGER_MS 3000
#define MAX_SOCKETS 128
#define DISCARD_BYTES ((size_t)(64 * KIB))

struct lingering {
    TAILQ_ENTRY(lingering) link;
    struct lingerer *lingerer;
    int fd;
    struct watch *readable;
    struct watch *timer;
};

struct lingerer {
    struct loop *loop;
    TAILQ_HEAD(, lingering) sockets;
    size_t count;
};

struct lingerer *lingerer_new(struct loop *loop)
{
    struct lingerer *lingerer = mem_alloc(sizeof *lingerer);
    lingerer->loop = loop;
    TAILQ_INIT(&lingerer->sockets);
    return lingerer;
}

static void close_socket(void *arg)
{
    struct lingering *socket = arg;
    TAILQ_REMOVE(&socket->lingerer->sockets, socket, link);
    socket->lingerer->count--;
    watch_free(socket->readable);
    watch_free(socket->timer);
    close(socket->fd);
    free(socket);
}

static void on_readable(void *arg)
{
    char discarded[DISCARD_BYTES];
    struct lingering *socket = arg;
    ssize_t len = recv(socket->fd, discarded, sizeof discarded, MSG_DONTWAIT);
    if (len == 0 || (len < 0 && errno != EAGAIN))
        close_socket(socket);
}

void lingerer_add(struct lingerer *lingerer, int fd)
{
    if (lingerer->count == MAX_SOCKETS)
        close_socket(TAILQ_FIRST(&lingerer->sockets));
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    shutdown(copy, SHUT_WR);
    struct lingering *socket = mem_alloc(sizeof *socket);
    *socket =
        (struct lingering){.lingerer = lingerer,
                           .fd = copy,
                           .readable = watch_readable(lingerer->loop, copy, on_readable, socket),
                           .timer = watch_timer(lingerer->loop, close_socket, socket)};
    TAILQ_INSERT_TAIL(&lingerer->sockets, socket, link);
    lingerer->count++;
    watch_start(socket->readable);
    watch_after(socket->timer, LINGER_MS);
}

void lingerer_free(struct lingerer *lingerer)
{
    for (struct lingering *socket = TAILQ_FIRST(&lingerer->sockets), *next; socket; socket = next) {
        next = TAILQ_NEXT(socket, link);
        close_socket(socket);
    }
    free(lingerer);
}
