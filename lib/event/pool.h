/* A thread pool for blocking work: disks, hashing, DNS, and procedures that wait on a guest.
 * Threads start on demand and exit when idle. Work queues only when `max_threads` are busy, so a
 * stalled sandbox delays no other. */
#pragma once

#include "lib/event/loop.h"

struct pool;

struct pool *pool_new(struct loop *loop, size_t max_threads);

/* Runs `work` on a thread, then `done` on the loop. */
void pool_run(struct pool *pool, loop_fn *work, loop_fn *done, void *arg);

/* Joins the threads. Tasks that need the loop must have finished. */
void pool_free(struct pool *pool);
