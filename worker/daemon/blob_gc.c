#include "worker/daemon/blob_gc.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/token.h"
#include "worker/snapshot/gc/gc.h"

#define MAX_WAIT_MS 60000 /* between two tries for the lock */

static int64_t interval_ms(const struct blob_gc *self)
{
    return (int64_t)(self->services->config->gc_interval_sec * 1000);
}

static bool holds_lock(void *arg, struct error *err)
{
    struct blob_gc *self = arg;
    if (self->stopping)
        return error_set(err, ERROR_CANCELLED, "the worker is stopping");
    if (clock_ms() < self->renew_at_ms)
        return true;
    self->renew_at_ms = clock_ms() + interval_ms(self) / 3;
    struct gc_lock_args args = {.token = self->token, .ttl_ms = interval_ms(self)};
    AUTO_REPLY struct gc_lock_reply lock = {0};
    if (!script_wait(self->services->redis, script_gc_lock_into(&args, &lock), err))
        return false;
    return lock.verdict == SCRIPT_OK ||
           error_set(err, ERROR_CANCELLED, "it is another worker's turn");
}

static void collect(void *arg)
{
    struct blob_gc *self = arg;
    struct services *services = self->services;
    struct gc gc = {.config = services->config,
                    .store = services->store,
                    .redis = services->redis,
                    .tenant = "",
                    .may_continue = holds_lock,
                    .arg = self};
    struct error err;
    token_make(self->token, sizeof self->token);
    self->renew_at_ms = 0;
    if (!(holds_lock(self, &err) && gc_run(&gc, &err)) && err.code != ERROR_CANCELLED)
        log_warning("cleaning the blob store: %s", err.message);

    struct gc_totals all = {0};
    for (int kind = 0; kind < GC_KINDS; kind++) {
        all.count += gc.removed[kind].count;
        all.bytes += gc.removed[kind].bytes;
    }
    if (all.count)
        log_info("removed %lld objects of %lld bytes from the blob store", (long long)all.count,
                 (long long)all.bytes);
}

static void schedule_next(void *arg)
{
    struct blob_gc *self = arg;
    self->busy = false;
    self->next_ms = clock_ms() + MIN(interval_ms(self), MAX_WAIT_MS);
}

void blob_gc_tick(struct blob_gc *self, struct services *services)
{
    if (!self->services) {
        self->services = services;
        schedule_next(self);
    }
    if (self->busy || self->stopping || !interval_ms(self) || clock_ms() < self->next_ms)
        return;
    self->busy = true;
    pool_run(services->pool, collect, schedule_next, self);
}

bool blob_gc_stop(struct blob_gc *self)
{
    self->stopping = true;
    return !self->busy;
}
