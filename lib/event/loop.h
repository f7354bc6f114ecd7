/* The event loop, on libevent. Only loop_post and loop_await may be called from other threads.
 *
 * Every asynchronous function in boxfleet follows one rule: its callback runs exactly once, on the
 * loop, and never before the function has returned. */
#pragma once

#include <assert.h>

#include "lib/util/mem.h"

struct loop;
struct watch;
struct waiter;

typedef void loop_fn(void *arg);

struct loop *loop_new(void);
void loop_run(struct loop *loop); /* until loop_stop */
void loop_stop(struct loop *loop);
void loop_free(struct loop *loop);

/* Whether the calling thread has created or runs a loop. */
bool loop_is_this_thread(void);
#define ASSERT_ON_LOOP() assert(loop_is_this_thread())

/* For a thread that takes over a stopped loop from another. */
void loop_claim_thread(void);

/* Queues `fn` to run on the loop. */
void loop_post(struct loop *loop, loop_fn *fn, void *arg);

/* Runs `start` on the loop, and blocks this thread until the loop calls waiter_wake. Until then the
 * loop may access the caller's memory without locks. Never call it on the loop. */
void loop_await(struct loop *loop, void (*start)(void *arg, struct waiter *waiter), void *arg);
void waiter_wake(struct waiter *waiter);

/* A watch calls `fn` each time its event happens, from watch_start until watch_stop. */
struct watch *watch_readable(struct loop *loop, int fd, loop_fn *fn, void *arg);
struct watch *watch_writable(struct loop *loop, int fd, loop_fn *fn, void *arg);
struct watch *watch_signal(struct loop *loop, int signal, loop_fn *fn, void *arg);
void watch_start(struct watch *watch);
void watch_stop(struct watch *watch);
void watch_free(struct watch *watch);

/* A one-shot timer. watch_after replaces any earlier deadline. */
struct watch *watch_timer(struct loop *loop, loop_fn *fn, void *arg);
void watch_after(struct watch *timer, int64_t ms);
bool watch_is_set(const struct watch *timer);

/* Fires after the callbacks that are already due, which batches work without adding a delay. */
void watch_soon(struct watch *watch);
