/* The descriptors and the deadline that one iteration of the loop waits for. Descriptors are
 * non-blocking, so readiness that goes stale within the iteration is harmless. */
#pragma once

#include <poll.h>

#include "lib/net/frame.h"

struct poller {
    struct pollfd fds[400 + MAX_TUNNELS];
    size_t count;
    int64_t wake_ms; /* on clock_ms */
};

void poller_add(struct poller *poller, int fd, short events); /* ignores -1 */
void poller_wake_at(struct poller *poller, int64_t ms);
bool poller_is_ready(const struct poller *poller, int fd);
void poller_wait(struct poller *poller);
