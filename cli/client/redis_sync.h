/* Asking the fleet's Redis from a command. */
#pragma once

#include "lib/redis/redis.h"

/* A link to Redis for a command that asks a few things and waits for each. */
struct redis_sync {
    struct loop *loop;
    struct pool *pool;
    struct redis *redis;
};

#define AUTO_REDIS_SYNC CLEANUP(redis_sync_close)

/* The link's "waiting for it" would be untrue, so opening is hushing the log, then connecting. */
bool redis_sync_open(struct redis_sync *sync, const struct config *config, struct error *err);
void inquiry_hush_log(void);
bool redis_sync_connect(struct redis_sync *sync, const struct config *config, struct error *err);

/* Calls `fn` only with a reply that is no error. Fails if Redis is not there. */
bool redis_sync_call(struct redis_sync *sync, struct command *command, redis_fn *fn, void *arg,
                     struct error *err);
void redis_sync_close(struct redis_sync *sync);
