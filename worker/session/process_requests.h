/* The process jobs that pass their session's queue. They run on the loop, several at once, beside
 * whatever else the session does. Redis hands them out again whenever it is in doubt, and the guest
 * sees to it that none acts twice.
 *
 * They wait while there is no channel. If the session is given up without a sandbox, Redis answers
 * them. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

struct session;
struct work;

struct asides {
    TAILQ_HEAD(, aside) open; /* in the order of their records */
    size_t concluding;        /* the session must outlive these */
    struct channel *channel;  /* they may not look at the sandbox, which may be a task's */
};

void asides_give(struct work *work);

/* While the session has no task: takes its sandbox's channel, and sends what waits. */
void asides_resume(struct session *session);

/* Before that channel is freed. Takes NULL. */
void asides_lose_channel(struct asides *asides);
void asides_drop(struct session *session);
