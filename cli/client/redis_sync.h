/* Blocking calls to Redis, on a private event loop. */
#pragma once

#include "lib/redis/redis.h"

struct redis_sync {
    struct loop *loop;
    struct pool *pool;
    struct redis *redis;
    struct answer answer; /* of the call in progress */
    struct watch *timer;
};

#define AUTO_REDIS_SYNC CLEANUP(redis_sync_close)

bool redis_sync_connect(struct redis_sync *sync, const struct config *config, struct error *err);

/* Like redis_sync_connect, but first limits the log to errors. Otherwise the connection would warn
 * that it is waiting for Redis, which a command does not do. */
bool redis_sync_open(struct redis_sync *sync, const struct config *config, struct error *err);

/* Calls `fn` with the reply. Fails without retrying if Redis is down or replies with an error. */
bool redis_sync_call(struct redis_sync *sync, struct command *command, redis_fn *fn, void *arg,
                     struct error *err);
void redis_sync_close(struct redis_sync *sync);
