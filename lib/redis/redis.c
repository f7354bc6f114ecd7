#include "lib/redis/redis.h"

#include <string.h>
#include <sys/queue.h>

#include "lib/net/conn.h"
#include "lib/obs/log.h"
#include "lib/redis/redis_address.h"
#include "lib/redis/sentinels.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define CONNECT_SEC 3
#define MIN_BACKOFF_MS 20
#define MAX_BACKOFF_MS 1000
#define SILENCE_MS 8000 /* longer than any blocking command of ours waits */
#define COMPLAINT_MS 30000

struct request {
    STAILQ_ENTRY(request) link;
    struct command command;
    size_t preludes; /* replies that come first: those of the login and of loading its script */
    redis_fn *fn;
    void *arg;
};

struct redis {
    struct loop *loop;
    struct pool *pool;
    struct redis_address address;
    struct sentinels *sentinels; /* or NULL */
    char *prefix;
    char *id;
    bool greets;

    struct conn *conn; /* NULL while there is none */
    redisReader *reader;
    bool logged_in;
    bool has_answered;
    bool loaded[SCRIPT_COUNT];
    STAILQ_HEAD(, request) requests;

    struct watch *retry;
    struct watch *watchdog;
    int64_t heard_ms;
    int64_t backoff_ms;
    int64_t complained_ms;
    int64_t generation;
    bool is_connecting; /* a pool thread is reading `address` */
    bool abandoned;
    char *trouble;

    struct { /* a pool thread's while it connects */
        struct wire wire;
        struct error err;
    } attempt;
};

/* Writes a command that a request depends on. */
static void write_prelude(struct redis *redis, struct request *request, const char *const words[5])
{
    command_write_words(conn_output(redis->conn), words);
    request->preludes++;
}

static void write_request(struct redis *redis, struct request *request)
{
    const struct redis_address *address = &redis->address;
    request->preludes = 0;
    if (!redis->logged_in && address->login.password)
        write_prelude(redis, request,
                      (const char *[5]){"AUTH", address->login.user, address->login.password});
    if (!redis->logged_in && redis->sentinels)
        write_prelude(redis, request, (const char *[5]){"ROLE"});
    if (!redis->logged_in && address->database)
        write_prelude(redis, request, (const char *[5]){"SELECT", address->database});
    if (!redis->logged_in && redis->greets) {
        AUTO_BUF struct buf source = {0};
        script_source(&source, SCRIPT_GREET);
        write_prelude(redis, request,
                      (const char *[5]){"EVAL", source.data, "0", redis->prefix, redis->id});
    }
    redis->logged_in = true;

    if (request->command.is_script && !redis->loaded[request->command.script]) {
        AUTO_BUF struct buf source = {0};
        script_source(&source, request->command.script);
        write_prelude(redis, request, (const char *[5]){"SCRIPT", "LOAD", source.data});
        redis->loaded[request->command.script] = true;
    }
    command_write(conn_output(redis->conn), &request->command);
}

static void answer_first(struct redis *redis, const redisReply *reply)
{
    struct request *request = STAILQ_FIRST(&redis->requests);
    STAILQ_REMOVE_HEAD(&redis->requests, link);
    if (request->fn)
        request->fn(request->arg, reply);
    buf_free(&request->command.words);
    free(request);
}

static bool may_complain(struct redis *redis)
{
    if (redis->complained_ms && clock_ms() - redis->complained_ms < COMPLAINT_MS)
        return false;
    redis->complained_ms = clock_ms();
    return true;
}

static void disconnect(struct redis *redis)
{
    conn_free(STEAL(redis->conn));
    if (redis->reader)
        redisReaderFree(STEAL(redis->reader));
}

static void on_trouble(void *arg, const char *why)
{
    struct redis *redis = arg;
    free(redis->trouble);
    const char *cure = redis_cure(why);
    redis->trouble = mem_printf("Redis at %s is not available (%s)%s%s", redis->address.shown, why,
                                cure ? ": " : "", cure ? cure : "");
    if (may_complain(redis))
        log_warning("%s; waiting for it", redis->trouble);
    if (redis->sentinels && !(redis->conn && redis->has_answered))
        sentinels_doubt(redis->sentinels);
    redis->generation += redis->conn != NULL;
    disconnect(redis);
    watch_after(redis->retry, redis->backoff_ms);
    redis->backoff_ms = MIN(2 * redis->backoff_ms, MAX_BACKOFF_MS);
}

/* Of the replies to preludes, only that of ROLE is a list. */
static bool tells_of_replica(const redisReply *reply)
{
    return reply_count(reply) && !text_equal(reply_text(reply_at(reply, 0)), "master");
}

static void on_reply(struct redis *redis, const redisReply *reply)
{
    struct request *request = STAILQ_FIRST(&redis->requests);
    bool failed = reply_failed(reply);
    if (!request || (failed && (request->preludes || reply_passes_with_time(reply)))) {
        on_trouble(redis, request ? reply->str : "a reply to no command");
        return;
    }
    if (request->preludes) {
        request->preludes--;
        if (tells_of_replica(reply))
            on_trouble(redis, "the server that the sentinels name is not a primary");
        return;
    }
    redis->has_answered = true;
    if (redis->trouble) {
        log_info("Redis at %s answers", redis->address.shown);
        mem_set(&redis->trouble, NULL);
        redis->complained_ms = 0;
    }
    redis->backoff_ms = MIN_BACKOFF_MS;
    if (failed && may_complain(redis))
        log_error("Redis refused %s: %s",
                  request->command.is_script ? script_name(request->command.script) : "a command",
                  reply->str);
    answer_first(redis, reply);
}

static void on_input(void *arg, struct buf *input)
{
    struct redis *redis = arg;
    redis->heard_ms = clock_ms();
    redisReaderFeed(redis->reader, input->data, input->len);
    buf_consume(input, input->len);
    while (redis->conn) {
        void *reply = NULL;
        if (redisReaderGetReply(redis->reader, &reply) != REDIS_OK)
            on_trouble(redis, "it does not speak Redis's protocol");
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
    if (redis->conn && !STAILQ_EMPTY(&redis->requests) && clock_ms() - redis->heard_ms > SILENCE_MS)
        on_trouble(redis, "no answer");
    if (redis->conn)
        conn_shrink(redis->conn);
    watch_after(redis->watchdog, SILENCE_MS / 4);
}

static void try_to_connect(void *arg)
{
    struct redis *redis = arg;
    redis_address_connect(&redis->address, &redis->address.server, CONNECT_SEC,
                          &redis->attempt.wire, &redis->attempt.err);
}

static bool is_replaced(const struct redis *redis)
{
    const char *trouble;
    return redis->sentinels &&
           !endpoint_equal(sentinels_primary(redis->sentinels, &trouble), &redis->address.server);
}

static void on_attempt(void *arg)
{
    static const struct conn_events events = {on_input, on_trouble};
    struct redis *redis = arg;
    redis->is_connecting = false;
    if (redis->abandoned)
        return;
    if (is_replaced(redis)) {
        wire_close(&redis->attempt.wire);
        watch_soon(redis->retry);
        return;
    }
    if (redis->attempt.wire.fd < 0) {
        on_trouble(redis, redis->attempt.err.message);
        return;
    }
    redis->conn = conn_open(redis->loop, &redis->attempt.wire, &events, redis);
    redis->reader = redisReaderCreate();
    redis->heard_ms = clock_ms();
    redis->logged_in = redis->has_answered = false;
    memset(redis->loaded, 0, sizeof redis->loaded);
    struct request *request;
    STAILQ_FOREACH (request, &redis->requests, link)
        write_request(redis, request);
}

static void start_attempt(struct redis *redis)
{
    if (redis->sentinels) {
        const char *trouble;
        const struct endpoint *primary = sentinels_primary(redis->sentinels, &trouble);
        if (!primary && trouble)
            on_trouble(redis, trouble);
        if (!primary)
            return;
        redis->address.server = *primary;
    }
    redis->is_connecting = true;
    pool_run(redis->pool, try_to_connect, on_attempt, redis);
}

/* A primary that has been replaced may go on taking writes, all of which will be lost. */
static void on_sentinels(void *arg)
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
    if (!redis->abandoned && !redis->is_connecting && !redis->conn)
        start_attempt(redis);
    while (redis->abandoned && !STAILQ_EMPTY(&redis->requests))
        answer_first(redis, NULL);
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
    redis->attempt.wire.fd = -1;
    STAILQ_INIT(&redis->requests);
    redis->retry = watch_timer(loop, on_retry, redis);
    redis->watchdog = watch_timer(loop, on_watchdog, redis);
    if (address.sentinels.name)
        redis->sentinels = sentinels_watch(loop, &redis->address, on_sentinels, redis);
    watch_soon(redis->retry);
    on_watchdog(redis);
    return redis;
}

void redis_watch_epoch(struct redis *redis)
{
    redis->greets = true;
}

struct command redis_script(const struct redis *redis, enum script script)
{
    struct command command = {.is_script = true, .script = script};
    command_add_text(&command, "EVALSHA");
    command_add_text(&command, script_id(script));
    command_add_text(&command, "0");
    command_add_text(&command, redis->prefix);
    command_add_text(&command, redis->id);
    return command;
}

void redis_send(struct redis *redis, struct command *command, redis_fn *fn, void *arg)
{
    struct request *request = mem_alloc(sizeof *request);
    *request = (struct request){.command = *command, .fn = fn, .arg = arg};
    *command = (struct command){0};
    if (STAILQ_EMPTY(&redis->requests))
        redis->heard_ms = clock_ms();
    STAILQ_INSERT_TAIL(&redis->requests, request, link);
    if (redis->conn)
        write_request(redis, request);
    else if (redis->abandoned)
        watch_soon(redis->retry);
}

struct awaited {
    struct redis *redis;
    struct command *command;
    redis_fn *fn;
    void *arg;
    struct waiter *waiter;
};

static void on_awaited(void *arg, const redisReply *reply)
{
    struct awaited *awaited = arg;
    if (awaited->fn)
        awaited->fn(awaited->arg, reply);
    waiter_wake(awaited->waiter);
}

static void send_awaited(void *arg, struct waiter *waiter)
{
    struct awaited *awaited = arg;
    awaited->waiter = waiter;
    redis_send(awaited->redis, awaited->command, on_awaited, awaited);
}

void redis_await(struct redis *redis, struct command *command, redis_fn *fn, void *arg)
{
    loop_await(redis->loop, send_awaited, &(struct awaited){redis, command, fn, arg, NULL});
}

void redis_reconnect(struct redis *redis)
{
    if (!redis->conn)
        return;
    redis->generation++;
    disconnect(redis);
    watch_soon(redis->retry);
}

int64_t redis_generation(const struct redis *redis)
{
    return redis->generation;
}

const char *redis_trouble(const struct redis *redis)
{
    return redis->trouble;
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
    redis_abandon(redis);
    on_retry(redis);
    sentinels_free(redis->sentinels);
    wire_close(&redis->attempt.wire);
    watch_free(redis->retry);
    watch_free(redis->watchdog);
    redis_address_free(&redis->address);
    free(redis->prefix);
    free(redis->id);
    free(redis->trouble);
    free(redis);
}
