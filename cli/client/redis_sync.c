#include "cli/client/redis_sync.h"

#include "lib/obs/log.h"

#define CHECK_MS 50

bool redis_sync_open(struct redis_sync *sync, const struct config *config, struct error *err)
{
    log_setup("boxfleet", LOG_ERROR, LOG_BARE);
    return redis_sync_connect(sync, config, err);
}

bool redis_sync_connect(struct redis_sync *sync, const struct config *config, struct error *err)
{
    if (!config_require(config, "redis", err))
        return false;
    sync->loop = loop_new();
    sync->pool = pool_new(sync->loop, 1);
    sync->redis = redis_open(sync->loop, sync->pool, config, "cli", err);
    return sync->redis;
}

static void on_reply(void *arg, const redisReply *reply)
{
    struct redis_sync *sync = arg;
    answer_take(&sync->answer, reply);
    loop_stop(sync->loop);
}

/* The connection would retry for ever, so abandon it at its first error. */
static void check_connection(void *arg)
{
    struct redis_sync *sync = arg;
    if (redis_trouble(sync->redis))
        redis_abandon(sync->redis);
    watch_after(sync->timer, CHECK_MS);
}

bool redis_sync_call(struct redis_sync *sync, struct command *command, redis_fn *fn, void *arg,
                     struct error *err)
{
    sync->answer = (struct answer){sync->redis, fn, arg, err};
    sync->timer = watch_timer(sync->loop, check_connection, sync);
    watch_after(sync->timer, CHECK_MS);
    redis_send(sync->redis, command, on_reply, sync);
    loop_run(sync->loop);
    watch_free(STEAL(sync->timer));
    return sync->answer.is_good;
}

void redis_sync_close(struct redis_sync *sync)
{
    pool_free(sync->pool);
    redis_free(sync->redis);
    loop_free(sync->loop);
    *sync = (struct redis_sync){0};
}
