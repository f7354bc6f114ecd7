#include "lib/net/acceptor.h"

#include <errno.h>
#include <sys/socket.h>

#define BACKOFF_MS 100

struct acceptor {
    int listener;
    accept_fn *fn;
    void *arg;
    struct watch *readable;
    struct watch *backoff;
};

static void on_readable(void *arg)
{
    struct acceptor *acceptor = arg;
    int fd = accept4(acceptor->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        acceptor->fn(acceptor->arg, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        watch_stop(acceptor->readable);
        watch_after(acceptor->backoff, BACKOFF_MS);
    }
}

static void end_backoff(void *acceptor)
{
    acceptor_resume(acceptor);
}

struct acceptor *acceptor_new(struct loop *loop, int listener, accept_fn *fn, void *arg)
{
    struct acceptor *acceptor = mem_alloc(sizeof *acceptor);
    *acceptor = (struct acceptor){.listener = listener,
                                  .fn = fn,
                                  .arg = arg,
                                  .readable = watch_readable(loop, listener, on_readable, acceptor),
                                  .backoff = watch_timer(loop, end_backoff, acceptor)};
    acceptor_resume(acceptor);
    return acceptor;
}

void acceptor_pause(struct acceptor *acceptor)
{
    watch_stop(acceptor->readable);
    watch_stop(acceptor->backoff);
}

void acceptor_resume(struct acceptor *acceptor)
{
    watch_start(acceptor->readable);
}

void acceptor_free(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    watch_free(acceptor->readable);
    watch_free(acceptor->backoff);
    free(acceptor);
}
