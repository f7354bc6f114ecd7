#include "lib/redis/redis.h"

#include <sys/queue.h>

#include "lib/net/conn.h"
#include "lib/obs/log.h"
#include "lib/redis/redis_address.h"
#include "lib/redis/sentinels.h"
#include "lib/util/clock.h"
#include "lib/util/map.h"
#include "lib/util/text.h"

#define CONNECT_SEC 3
#define MIN_BACKOFF_MS 20
#define MAX_BACKOFF_MS 1000
#define SILENCE_MS 8000 /* longer than any blocking command of ours waits */
#define BLOCKING_GRACE_MS                                                                          \
    50 /* for one retry, if a connection went stale while the loop stood still */
#define LOG_INTERVAL_MS 30000

struct request {
    STAILQ_ENTRY(request) link;
    struct command command;
    size_t setup_replies; /* that precede its own: to the login, and to loading its script */
    redis_fn *fn;
    void *arg;
};

enum link_state {
    LINK_DISCONNECTED,
    LINK_CONNECTING, /* a pool thread reads `address` and writes `attempt` */
    LINK_CONNECTED,  /* nothing has been sent */
    LINK_LOGGING_IN,
    LINK_READY, /* a command has had its reply */
};

struct redis {
    struct loop *loop;
    struct pool *pool;
    struct redis_address address;
    struct sentinels *sentinels; /* or NULL */
    char *prefix;
    char *id;
    struct command on_connect;
    bool is_blocking; /* it owns `loop` and `pool` */

    enum link_state state;
    struct conn *conn; /* NULL while there is none */
    redisReader *reader;
    struct map loaded; /* the SHA-1s of the scripts that this connection has loaded */
    STAILQ_HEAD(, request) requests;

    struct watch *retry;
    struct watch *watchdog;
    int64_t last_input_ms;
    int64_t backoff_ms;
    int64_t logged_ms;
    int64_t generation;
    bool abandoned;
    char *error;

    struct {
        struct transport transport;
        struct error err;
    } attempt;
};

/* Writes a command that must succeed before the request runs. */
static void write_setup(struct redis *redis, struct request *request, struct command command)
{
    command_write_once(conn_output(redis->conn), command);
    request->setup_replies++;
}

static void write_command(struct redis *redis, struct request *request,
                          const struct command *command)
{
    const struct redis_script *script = command->script;
    if (script && !map_get(&redis->loaded, script->sha)) {
        write_setup(redis, request, COMMAND("SCRIPT", "LOAD", script->text.data));
        map_put(&redis->loaded, script->sha, redis);
    }
    command_write(conn_output(redis->conn), command);
}

static void write_request(struct redis *redis, struct request *request)
{
    const struct redis_address *address = &redis->address;
    request->setup_replies = 0;
    if (redis->state == LINK_CONNECTED) {
        redis->state = LINK_LOGGING_IN;
        if (address->login.password)
            write_setup(redis, request,
                        COMMAND("AUTH", address->login.user, address->login.password));
        if (redis->sentinels)
            write_setup(redis, request, COMMAND("ROLE"));
        if (address->database)
            write_setup(redis, request, COMMAND("SELECT", address->database));
        if (redis->on_connect.count) {
            write_command(redis, request, &redis->on_connect);
            request->setup_replies++;
        }
    }
    write_command(redis, request, &request->command);
}

static void complete_first(struct redis *redis, const redisReply *reply)
{
    struct request *request = STAILQ_FIRST(&redis->requests);
    STAILQ_REMOVE_HEAD(&redis->requests, link);
    if (request->fn)
        request->fn(request->arg, reply);
    buf_free(&request->command.words);
    free(request);
}

static bool may_log(struct redis *redis)
{
    if (redis->logged_ms && clock_ms() - redis->logged_ms < LOG_INTERVAL_MS)
        return false;
    redis->logged_ms = clock_ms();
    return true;
}

static void disconnect(struct redis *redis)
{
    if (!redis->conn)
        return;
    redis->state = LINK_DISCONNECTED;
    redis->generation++;
    conn_free(STEAL(redis->conn));
    redisReaderFree(STEAL(redis->reader));
    map_free(&redis->loaded);
}

static void on_error(void *arg, const char *why)
{
    struct redis *redis = arg;
    free(redis->error);
    const char *cure = redis_cure(why);
    redis->error = mem_printf("Redis at %s is not available (%s)%s%s", redis->address.shown, why,
                              cure ? ": " : "", cure ? cure : "");
    if (may_log(redis))
        log_warning("%s; waiting for it", redis->error);
    if (redis->sentinels && redis->state != LINK_READY)
        sentinels_distrust_primary(redis->sentinels);
    disconnect(redis);
    if (redis->is_blocking)
        watch_after(redis->watchdog, BLOCKING_GRACE_MS);
    watch_after(redis->retry, redis->backoff_ms);
    redis->backoff_ms = MIN(2 * redis->backoff_ms, MAX_BACKOFF_MS);
}

/* Of the setup replies, only that of ROLE is a list. */
static bool is_role_of_replica(const redisReply *reply)
{
    return reply_count(reply) && !text_equal(reply_text(reply_at(reply, 0)), "master");
}

static void on_reply(struct redis *redis, const redisReply *reply)
{
    struct request *request = STAILQ_FIRST(&redis->requests);
    bool failed = reply_failed(reply);
    if (!request || (failed && (request->setup_replies || reply_is_transient(reply)))) {
        on_error(redis, request ? reply->str : "a reply to no command");
        return;
    }
    if (request->setup_replies) {
        request->setup_replies--;
        if (is_role_of_replica(reply))
            on_error(redis, "the server that the sentinels name is not a primary");
        return;
    }
    redis->state = LINK_READY;
    if (redis->error) {
        log_info("Redis at %s answers", redis->address.shown);
        mem_set(&redis->error, NULL);
        redis->logged_ms = 0;
    }
    redis->backoff_ms = MIN_BACKOFF_MS;
    const struct redis_script *script = request->command.script;
    AUTO_BUF struct buf located = {0};
    redisReply shown = *reply;
    if (failed && script) {
        script->locate_error(script, reply->str, &located);
        shown.str = located.data;
        shown.len = located.len;
    }
    if (failed && may_log(redis))
        log_error("Redis refused %s: %s", script ? script->name : "a command", shown.str);
    complete_first(redis, &shown);
}

static void on_input(void *arg, struct buf *input)
{
    struct redis *redis = arg;
    redis->last_input_ms = clock_ms();
    redisReaderFeed(redis->reader, input->data, input->len);
    buf_consume(input, input->len);
    while (redis->conn) {
        void *reply = NULL;
        if (redisReaderGetReply(redis->reader, &reply) != REDIS_OK)
            on_error(redis, "it does not speak Redis's protocol");
        if (!reply)
            return;
        reply_redact(reply);
        on_reply(redis, reply);
        freeReplyObject(reply);
    }
}

static void on_watchdog(void *arg)
{
    struct redis *redis = arg;
    watch_after(redis->watchdog, SILENCE_MS / 4);
    if (redis->is_blocking && redis->error)
        redis_abandon(redis);
    if (redis->conn && !STAILQ_EMPTY(&redis->requests) &&
        clock_ms() - redis->last_input_ms > SILENCE_MS)
        on_error(redis, "no answer");
    if (redis->conn)
        conn_shrink(redis->conn);
}

static void try_to_connect(void *arg)
{
    struct redis *redis = arg;
    redis_address_connect(&redis->address, &redis->address.server, CONNECT_SEC,
                          &redis->attempt.transport, &redis->attempt.err);
}

static bool is_primary_replaced(const struct redis *redis)
{
    const char *error;
    return redis->sentinels &&
           !endpoint_equal(sentinels_primary(redis->sentinels, &error), &redis->address.server);
}

static void on_attempt(void *arg)
{
    static const struct conn_events events = {.on_input = on_input, .on_close = on_error};
    struct redis *redis = arg;
    redis->state = LINK_DISCONNECTED;
    if (redis->abandoned)
        return;
    if (is_primary_replaced(redis)) {
        transport_close(&redis->attempt.transport);
        watch_soon(redis->retry);
        return;
    }
    if (redis->attempt.transport.fd < 0) {
        on_error(redis, redis->attempt.err.message);
        return;
    }
    redis->conn = conn_open(redis->loop, &redis->attempt.transport, &events, redis);
    redis->reader = redisReaderCreate();
    redis->last_input_ms = clock_ms();
    redis->state = LINK_CONNECTED;
    struct request *request;
    STAILQ_FOREACH (request, &redis->requests, link)
        write_request(redis, request);
}

static void start_attempt(struct redis *redis)
{
    if (redis->sentinels) {
        const char *error;
        const struct endpoint *primary = sentinels_primary(redis->sentinels, &error);
        if (!primary && error)
            on_error(redis, error);
        if (!primary)
            return;
        redis->address.server = *primary;
    }
    redis->state = LINK_CONNECTING;
    pool_run(redis->pool, try_to_connect, on_attempt, redis);
}

/* A primary that has been replaced may go on taking writes, all of which will be lost. */
static void on_primary_changed(void *arg)
{
    struct redis *redis = arg;
    if (redis->conn)
        log_warning("the sentinels have replaced the primary at %s:%s: leaving it",
                    redis->address.server.host, redis->address.server.port);
    redis_reconnect(redis);
    watch_soon(redis->retry);
}

static void on_retry(void *arg)
{
    struct redis *redis = arg;
    if (!redis->abandoned && redis->state == LINK_DISCONNECTED)
        start_attempt(redis);
    while (redis->abandoned && !STAILQ_EMPTY(&redis->requests))
        complete_first(redis, NULL);
}

struct redis *redis_open(struct loop *loop, struct pool *pool, const struct config *config,
                         const char *id, struct error *err)
{
    struct redis_address address;
    if (!redis_address_parse(&address, config, err))
        return NULL;
    struct redis *redis = mem_alloc(sizeof *redis);
    redis->loop = loop;
    redis->pool = pool;
    redis->address = address;
    redis->prefix = mem_strdup(config->redis_prefix);
    redis->id = mem_strdup(id);
    redis->backoff_ms = MIN_BACKOFF_MS;
    redis->attempt.transport.fd = -1;
    STAILQ_INIT(&redis->requests);
    redis->retry = watch_timer(loop, on_retry, redis);
    redis->watchdog = watch_timer(loop, on_watchdog, redis);
    if (address.sentinels.name)
        redis->sentinels = sentinels_watch(loop, &redis->address, on_primary_changed, redis);
    watch_soon(redis->retry);
    on_watchdog(redis);
    return redis;
}

struct redis *redis_open_blocking(const struct config *config, struct error *err)
{
    if (!config_require(config, "redis", err))
        return NULL;
    struct loop *loop = loop_new();
    struct pool *pool = pool_new(loop, 1);
    struct redis *redis = redis_open(loop, pool, config, "cli", err);
    if (!redis) {
        pool_free(pool);
        loop_free(loop);
        return NULL;
    }
    redis->is_blocking = true;
    return redis;
}

void redis_on_connect(struct redis *redis, struct command command)
{
    redis->on_connect = command;
}

struct command redis_script_command(const struct redis *redis, const struct redis_script *script)
{
    struct command command = COMMAND("EVALSHA", script->sha, "1", redis->prefix, redis->id);
    command.script = script;
    return command;
}

void redis_send(struct redis *redis, struct command *command, redis_fn *fn, void *arg)
{
    if (redis->is_blocking) /* its user may have moved to another thread of a pool */
        loop_claim_thread();
    struct request *request = mem_alloc(sizeof *request);
    *request = (struct request){.command = *command, .fn = fn, .arg = arg};
    *command = (struct command){0};
    if (STAILQ_EMPTY(&redis->requests))
        redis->last_input_ms = clock_ms();
    STAILQ_INSERT_TAIL(&redis->requests, request, link);
    if (redis->conn)
        write_request(redis, request);
    else if (redis->abandoned)
        watch_soon(redis->retry);
}

struct wait {
    struct redis *redis;
    struct command *command;
    redis_fn *fn;
    void *arg;
    struct waiter *waiter; /* NULL on a blocking link */
    struct error *err;
    bool failed;
};

static void on_wait_reply(void *arg, const redisReply *reply)
{
    struct wait *wait = arg;
    const char *why = reply ? reply_text(reply) : wait->redis->error;
    wait->failed = reply_failed(reply);
    if (wait->failed && wait->err)
        error_set(wait->err, ERROR_SYSTEM, "%s", why ? why : "Redis is gone");
    if (wait->fn)
        wait->fn(wait->arg, reply);
    if (wait->waiter)
        waiter_wake(wait->waiter);
    else
        loop_stop(wait->redis->loop);
}

static void start_wait(void *arg, struct waiter *waiter)
{
    struct wait *wait = arg;
    wait->waiter = waiter;
    redis_send(wait->redis, wait->command, on_wait_reply, wait);
}

bool redis_wait(struct redis *redis, struct command *command, redis_fn *fn, void *arg,
                struct error *err)
{
    struct wait wait = {.redis = redis, .command = command, .fn = fn, .arg = arg, .err = err};
    if (redis->is_blocking) {
        start_wait(&wait, NULL);
        loop_run(redis->loop);
    } else {
        loop_await(redis->loop, start_wait, &wait);
    }
    return !wait.failed;
}

void redis_reconnect(struct redis *redis)
{
    if (!redis->conn)
        return;
    disconnect(redis);
    watch_soon(redis->retry);
}

int64_t redis_generation(const struct redis *redis)
{
    return redis->generation;
}

const char *redis_error(const struct redis *redis)
{
    return redis->error;
}

void redis_abandon(struct redis *redis)
{
    redis->abandoned = true;
    disconnect(redis);
    watch_soon(redis->retry);
}

void redis_free(struct redis *redis)
{
    if (!redis)
        return;
    if (redis->is_blocking)
        pool_free(redis->pool);
    redis_abandon(redis);
    on_retry(redis);
    sentinels_free(redis->sentinels);
    transport_close(&redis->attempt.transport);
    watch_free(redis->retry);
    watch_free(redis->watchdog);
    redis_address_free(&redis->address);
    free(redis->prefix);
    free(redis->id);
    free(redis->error);
    buf_free(&redis->on_connect.words);
    if (redis->is_blocking)
        loop_free(redis->loop);
    free(redis);
}
