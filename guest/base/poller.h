/* The descriptors and the deadline that one iteration of the loop waits for. Descriptors are
 * non-blocking, so readiness that goes stale within the iteration is harmless. */
#pragma once

#include <poll.h>

#include "lib/net/frame.h"
#include "lib/util/error.h"

/* Enough for 3 of each run, 4 of each named process, the orphan pipes and the tunnels. */
#define MAX_POLLED 2048

struct poller {
    struct pollfd fds[MAX_POLLED]; /* after poller_wait, only those that are ready */
    size_t count;
    int64_t wake_ms; /* on clock_ms */
};

bool poller_init(struct error *err);

/* For other threads: ends the present or the next poller_wait. */
void poller_interrupt(void);

void poller_add(struct poller *poller, int fd, short events); /* ignores -1 */
void poller_wake_at(struct poller *poller, int64_t ms);
bool poller_is_ready(const struct poller *poller, int fd);
void poller_wait(struct poller *poller);
