/* Reading the fleet's state from Redis. */
#pragma once

#include "base/redis.h"

/* The reply of the status script as the object that `boxfleet status --json` prints. */
json_object *fleet_status(const redisReply *reply);

/* A link to Redis for a command that asks a few things and waits for each. */
struct inquiry {
    struct loop *loop;
    struct pool *pool;
    struct redis *redis;
};

#define AUTO_INQUIRY CLEANUP(inquiry_close)

bool inquiry_open(struct inquiry *inquiry, const struct config *config, struct error *err);

/* Calls `fn` only with a reply that is no error. Fails if Redis is not there. */
bool inquiry_ask(struct inquiry *inquiry, struct command *command, redis_fn *fn, void *arg,
                 struct error *err);
void inquiry_close(struct inquiry *inquiry);
