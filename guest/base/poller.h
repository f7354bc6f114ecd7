/* The guest is PID 1 of a sandbox where it can be, so that jobs can neither kill nor stop it. It is
 * one thread around poll(), and leaves whatever may block to two kinds of child:
 *
 *     worker ══ channel ══ guest ─┬─ shim ── the job's shell and its descendants    (run.h)
 *                                 ├─ shim ── a named process, for each of them      (process.h)
 *                                 └─ errand: one operation on files, with tar streams (errand.h)
 *
 * All of them run as the job's user. Guest, shim and errands are not dumpable, so a job cannot
 * read their memory or descriptors. It can kill a shim or an errand, and the guest copes.
 *
 * The guest outlives its channel. A command runs on while there is none, and its reply waits. */
#pragma once

#include <poll.h>

#include "lib/net/frame.h"
#include "lib/util/error.h"
#include "proto/guest.h"

/* What to wait for in one turn of the loop. Descriptors are non-blocking, so that a readiness that
 * has gone stale within the turn does no harm. */
struct poller {
    struct pollfd fds[400 + MAX_TUNNELS];
    size_t count;
    int64_t wake_ms; /* on clock_ms */
};

void poller_add(struct poller *poller, int fd, short events); /* ignores -1 */
void poller_wake_at(struct poller *poller, int64_t ms);
bool poller_is_ready(const struct poller *poller, int fd);
void poller_wait(struct poller *poller);

/* A pipe whose end number `own_end` does not block. */
bool pipe_open(int ends[2], int own_end, struct error *err);

/* In a child of the guest: closes every descriptor above standard error but these and
 * storage_child_fd. */
void fds_keep_only(const int *kept, size_t count);

/* Gives WORKSPACE back any permissions that a job took from it. */
bool workspace_reclaim(void);

/* Reclaims it, and opens it. */
int workspace_open(struct error *err);

/* Adds the `error` and `message` that say that a request failed. */
void reply_set_error(json_object *reply, const struct error *err);
