/* Threads for work that blocks: disks, hashing, name lookups, and procedures that wait on a guest.
 * A thread starts when work finds none idle, and ends after a quiet spell. Work queues only when
 * `max_threads` are busy, so a stalled sandbox holds up no other. */
#pragma once

#include "lib/event/loop.h"

struct pool;

struct pool *pool_new(struct loop *loop, size_t max_threads);

/* Runs `work` on a thread, then `done` on the loop. */
void pool_run(struct pool *pool, loop_fn *work, loop_fn *done, void *arg);

/* Waits for the threads. Work that needs the loop must have ended. */
void pool_free(struct pool *pool);
