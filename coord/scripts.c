#include "coord/scripts.h"

#include <string.h>

#include "lib/obs/log.h"

struct script_call {
    const struct script *script;
    struct buf args;
    struct reply_head *reply;
    bool owns_reply;
    script_deliver_fn *deliver;
    void (*fn)(void);
    void *arg;
};

struct reply_head {
    SCRIPT_REPLY_HEAD
};

#define ALLOW_OOM " flags=allow-oom"
#define DENY_OOM ""
#define NO_WRITES " flags=no-writes"

#define V(constant, name) #name,
#define ENUM(name, ...) static const char *const name##_names[] = {__VA_ARGS__ NULL};
#define F(kind, member, ...)                                                                       \
    {#member, offsetof(type, member), SCRIPT_##kind, SCRIPT_DETAILS_##kind(__VA_ARGS__)},
#define OPT(kind, member) {#member, offsetof(type, member), SCRIPT_##kind, .is_optional = true},
#define RECORD(name, ...)                                                                          \
    static const struct script_field *name##_table(void)                                           \
    {                                                                                              \
        typedef struct name type __attribute__((unused));                                          \
        static const struct script_field fields[] = {__VA_ARGS__{0}};                              \
        return fields;                                                                             \
    }
#define SCRIPT(id, flag, ARGS, REPLY)                                                              \
    RECORD(id##_args, ARGS)                                                                        \
    RECORD(id##_reply, F(ENUM, verdict, script_verdict) REPLY)                                     \
    static struct script_source id##_source;                                                       \
    extern const char embedded_##id##_lua[];                                                       \
    const struct script id##_script = {.name = #id,                                                \
                                       .flags = flag,                                              \
                                       .text = embedded_##id##_lua,                                \
                                       .args = id##_args_table,                                    \
                                       .reply = id##_reply_table,                                  \
                                       .args_size = sizeof(struct id##_args),                      \
                                       .reply_size = sizeof(struct id##_reply),                    \
                                       .source = &id##_source};                                    \
    static void id##_deliver(void (*fn)(void), void *arg, const void *reply)                       \
    {                                                                                              \
        ((id##_reply_fn *)fn)(arg, reply);                                                         \
    }                                                                                              \
    struct script_call *script_##id(const struct id##_args *args, id##_reply_fn *fn, void *arg)    \
    {                                                                                              \
        return script_prepare(&id##_script, args, NULL, id##_deliver, (void (*)(void))fn, arg);    \
    }                                                                                              \
    struct script_call *script_##id##_into(const struct id##_args *args, struct id##_reply *reply) \
    {                                                                                              \
        return script_prepare(&id##_script, args, reply, NULL, NULL, NULL);                        \
    }
#include "coord/script_table.h"

struct script_call *script_prepare(const struct script *script, const void *args, void *reply,
                                   script_deliver_fn *deliver, void (*fn)(void), void *arg)
{
    struct script_call *call = mem_alloc(sizeof *call);
    *call = (struct script_call){.script = script,
                                 .reply = reply ? reply : mem_alloc(script->reply_size),
                                 .owns_reply = !reply,
                                 .deliver = deliver,
                                 .fn = fn,
                                 .arg = arg};
    script_encode(&call->args, script->args(), args);
    return call;
}

struct command script_command(const struct redis *redis, const struct script_call *call)
{
    const struct script *script = call->script;
    script_source_build(script->source, script->name, script->flags, script->text);
    struct command command = redis_script_command(redis, &script->source->redis);
    command_add(&command, buf_bytes(&call->args));
    return command;
}

void script_reply_free(void *reply)
{
    script_memory_free(STEAL(((struct reply_head *)reply)->memory));
}

enum script_verdict script_read(struct script_call *call, const redisReply *reply)
{
    const struct script *script = call->script;
    struct reply_head *head = call->reply;
    script_reply_free(head);
    memset(head, 0, script->reply_size);
    if (!reply_failed(reply)) {
        if (script_decode(reply_bytes(reply), script->reply(), head, &head->memory))
            return head->verdict;
        log_error("the reply of %s.lua does not match coord/script_table.h", script->name);
        script_reply_free(head);
        memset(head, 0, script->reply_size);
    }
    script_clear(script->reply(), head);
    head->verdict = reply ? SCRIPT_ERROR : SCRIPT_ABANDONED;
    return head->verdict;
}

void script_end(struct script_call *call)
{
    if (call->fn)
        call->deliver(call->fn, call->arg, call->reply);
    if (call->owns_reply) {
        script_reply_free(call->reply);
        free(call->reply);
    }
    buf_free(&call->args);
    free(call);
}

static void on_reply(void *call, const redisReply *reply)
{
    script_read(call, reply);
    script_end(call);
}

void script_send(struct redis *redis, struct script_call *call)
{
    struct command command = script_command(redis, call);
    buf_free(&call->args);
    redis_send(redis, &command, on_reply, call);
}

static void on_tried(void *call, const redisReply *reply)
{
    script_read(call, reply);
}

enum script_verdict script_try(struct redis *redis, struct script_call *call, struct error *err)
{
    struct command command = script_command(redis, call);
    if (redis_wait(redis, &command, on_tried, call, err) && script_failed(call->reply->verdict) &&
        err)
        error_set(err, ERROR_SYSTEM, "the reply of %s.lua is malformed", call->script->name);
    return call->reply->verdict;
}

bool script_wait(struct redis *redis, struct script_call *call, struct error *err)
{
    enum script_verdict verdict = script_try(redis, call, err);
    script_end(call);
    return !script_failed(verdict);
}
