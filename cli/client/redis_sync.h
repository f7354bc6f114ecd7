/* Asking the fleet's Redis from a command. */
#pragma once

#include "lib/redis/redis.h"

/* A link to Redis for a command that asks a few things and waits for each. */
struct inquiry {
    struct loop *loop;
    struct pool *pool;
    struct redis *redis;
};

#define AUTO_INQUIRY CLEANUP(inquiry_close)

/* The link's "waiting for it" would be untrue, so opening is hushing the log, then connecting. */
bool inquiry_open(struct inquiry *inquiry, const struct config *config, struct error *err);
void inquiry_hush_log(void);
bool inquiry_connect(struct inquiry *inquiry, const struct config *config, struct error *err);

/* Calls `fn` only with a reply that is no error. Fails if Redis is not there. */
bool inquiry_ask(struct inquiry *inquiry, struct command *command, redis_fn *fn, void *arg,
                 struct error *err);
void inquiry_close(struct inquiry *inquiry);
