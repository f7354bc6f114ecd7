/* A link to Redis that outlasts its connections. Commands run in order. After a cut, a restart or a
 * demotion the link connects again and repeats those that had no answer, so each must be safe to
 * repeat. The queue is as bounded as its callers: each keeps a fixed number of commands open. */
#pragma once

#include <hiredis/hiredis.h>

#include "coord/scripts.h"
#include "lib/config/config.h"
#include "lib/event/pool.h"

struct redis;

/* Zero-initialise it, or get one from redis_script. redis_send takes it over. */
struct command {
    struct buf words;
    size_t count;
    bool is_script;
    enum script script;
};

/* `reply` lives until the callback returns. It is NULL if the link was abandoned. An error reply is
 * one that waiting would not cure, or OOM; the link has logged it. */
typedef void redis_fn(void *arg, const redisReply *reply);

/* `id` names this daemon to the scripts. Fails only if the URL is wrong. */
struct redis *redis_open(struct loop *loop, struct pool *pool, const struct config *config,
                         const char *id, struct error *err);

/* For a daemon: each connection then starts with greet.lua. */
void redis_watch_epoch(struct redis *redis);

/* Starts a command that runs a script. Its own arguments follow. */
struct command redis_script(const struct redis *redis, enum script script);

void command_add(struct command *command, struct bytes word);
void command_add_text(struct command *command, const char *word); /* NULL is "" */
void command_add_int(struct command *command, int64_t number);
void command_addf(struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);
void command_add_field(struct command *command, const char *name, const char *value);
void command_add_int_field(struct command *command, const char *name, int64_t value);

void command_append(struct command *command, const struct command *more);

/* These append a command as it goes on the wire. Words that are NULL are left out. */
void command_write(struct buf *out, const struct command *command);
void command_write_words(struct buf *out, const char *const words[5]);

/* `fn` may be NULL. */
void redis_send(struct redis *redis, struct command *command, redis_fn *fn, void *arg);

/* The same from a pool thread, which waits until `fn` has run on the loop. */
void redis_await(struct redis *redis, struct command *command, redis_fn *fn, void *arg);

/* Wraps a callback so that it sees only replies that are no error. */
struct answer {
    struct redis *redis;
    redis_fn *fn;
    void *arg;
    struct error *err; /* set otherwise */
    bool is_good;
};

redis_fn answer_take;

/* Drops the connection, and with it the replies that are on their way. */
void redis_reconnect(struct redis *redis);

/* Rises each time a connection is lost, which is when replies may have been lost too. */
int64_t redis_generation(const struct redis *redis);

/* Why there is no connection, or NULL if there is one or none has failed yet. */
const char *redis_trouble(const struct redis *redis);

/* Stops waiting for Redis: every open and later command is answered with NULL. */
void redis_abandon(struct redis *redis);

/* After the pool has been freed. */
void redis_free(struct redis *redis);

/* These take NULL and replies of the wrong type. */
size_t reply_count(const redisReply *reply);
const redisReply *reply_at(const redisReply *reply, size_t index);
struct bytes reply_bytes(const redisReply *reply);
const char *reply_text(const redisReply *reply);
int64_t reply_int(const redisReply *reply);
bool reply_failed(const redisReply *reply);

/* Whether an error is about the server rather than the command. */
bool reply_passes_with_time(const redisReply *reply);

/* Cuts from an error the command's arguments that it quotes, which may be a password or a job. */
void reply_redact(redisReply *reply);
