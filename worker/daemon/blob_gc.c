#include "worker/daemon/blob_gc.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/token.h"
#include "worker/snapshot/gc.h"

#define MAX_WAIT_MS 60000 /* between two tries for the lock */

static bool ask(void *arg, struct command *command, redis_fn *fn, void *fn_arg, struct error *err)
{
    struct answer answer = {((struct janitor *)arg)->worker->daemon.redis, fn, fn_arg, err};
    redis_await(answer.redis, command, answer_take, &answer);
    return answer.is_good;
}

static int64_t interval_ms(const struct janitor *janitor)
{
    return (int64_t)(janitor->worker->config->gc_interval_sec * 1000);
}

static void on_lock(void *held, const redisReply *reply)
{
    *(bool *)held = reply_int(reply) == 1;
}

static bool holds_lock(void *arg, struct error *err)
{
    struct janitor *janitor = arg;
    if (janitor->stopping)
        return error_set(err, ERROR_CANCELLED, "the worker is stopping");
    if (clock_ms() < janitor->renew_at_ms)
        return true;
    janitor->renew_at_ms = clock_ms() + interval_ms(janitor) / 3;
    struct command command = redis_script(janitor->worker->daemon.redis, SCRIPT_GC_LOCK);
    command_add_text(&command, janitor->token);
    command_add_int(&command, interval_ms(janitor));
    bool held = false;
    return ask(janitor, &command, on_lock, &held, err) &&
           (held || error_set(err, ERROR_CANCELLED, "it is another worker's turn"));
}

static void collect(void *arg)
{
    struct janitor *janitor = arg;
    struct worker *worker = janitor->worker;
    struct gc gc = {worker->config,       worker->store,
                    worker->daemon.redis, "",
                    .ask = ask,           .may_continue = holds_lock,
                    .arg = janitor};
    struct error err;
    token_make(janitor->token, sizeof janitor->token);
    janitor->renew_at_ms = 0;
    if (!(holds_lock(janitor, &err) && gc_run(&gc, &err)) && err.code != ERROR_CANCELLED)
        log_warning("cleaning the blob store: %s", err.message);

    struct gc_tally all = {0};
    for (int kind = 0; kind < GC_KINDS; kind++) {
        all.count += gc.removed[kind].count;
        all.bytes += gc.removed[kind].bytes;
    }
    if (all.count)
        log_info("removed %lld objects of %lld bytes from the blob store", (long long)all.count,
                 (long long)all.bytes);
}

static void rest(void *arg)
{
    struct janitor *janitor = arg;
    janitor->busy = false;
    janitor->next_ms = clock_ms() + MIN(interval_ms(janitor), MAX_WAIT_MS);
}

void janitor_tick(struct janitor *janitor, struct worker *worker)
{
    if (!janitor->worker) {
        janitor->worker = worker;
        rest(janitor);
    }
    if (janitor->busy || janitor->stopping || !interval_ms(janitor) ||
        clock_ms() < janitor->next_ms)
        return;
    janitor->busy = true;
    pool_run(worker->daemon.pool, collect, rest, janitor);
}

bool janitor_stop(struct janitor *janitor)
{
    janitor->stopping = true;
    return !janitor->busy;
}
