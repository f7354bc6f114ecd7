#include "guest/base/poller.h"

#include <assert.h>
#include <limits.h>
#include <sys/eventfd.h>

#include "lib/util/clock.h"

static int wakeup_fd = -1;

bool poller_init(struct error *err)
{
    wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wakeup_fd >= 0 || error_system(err, "creating an eventfd");
}

void poller_interrupt(void)
{
    eventfd_write(wakeup_fd, 1);
}

void poller_add(struct poller *poller, int fd, short events)
{
    assert(poller->count < MAX_POLLED);
    if (fd >= 0)
        poller->fds[poller->count++] = (struct pollfd){.fd = fd, .events = events};
}

void poller_wake_at(struct poller *poller, int64_t ms)
{
    poller->wake_ms = MIN(poller->wake_ms, ms);
}

bool poller_is_ready(const struct poller *poller, int fd)
{
    for (size_t i = 0; fd >= 0 && i < poller->count; i++)
        if (poller->fds[i].fd == fd)
            return true;
    return false;
}

void poller_wait(struct poller *poller)
{
    int64_t wait_ms = poller->wake_ms - clock_ms();
    poller_add(poller, wakeup_fd, POLLIN);
    poll(poller->fds, poller->count, (int)MIN(MAX(wait_ms, 0), INT_MAX));
    size_t ready = 0;
    for (size_t i = 0; i < poller->count; i++)
        if (poller->fds[i].revents)
            poller->fds[ready++] = poller->fds[i];
    poller->count = ready;
    eventfd_t interrupts;
    if (poller_is_ready(poller, wakeup_fd))
        eventfd_read(wakeup_fd, &interrupts);
}
