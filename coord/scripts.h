/* Typed calls of the Redis scripts. Every script is idempotent, since a disconnect leaves it
 * unknown whether it ran. In script_table.h, SCRIPT(take, FLAG, ARGUMENTS, REPLY) defines struct
 * take_args, struct take_reply, and two ways to prepare a call:
 *
 *     script_send(redis, script_take(&args, on_taken, arg));       calls back on the loop
 *     script_wait(redis, script_take_into(&args, &reply), err);    blocks
 *
 * Only new jobs and streamed output are DENY_OOM: all else must run in a full Redis, so that queues
 * drain. RECORD defines a nested struct. F(KIND, name) is a field. OPT is one that is nil in Lua if
 * it is empty, zero or NULL in C; in a reply, its TEXT is NULL and not "" if Lua gave none.
 * The kinds are in script_codec.h. */
#pragma once

#include "coord/script_codec.h"
#include "coord/script_source.h"

struct script {
    const char *name;
    const char *flags; /* for its shebang line */
    const char *text;
    const struct script_field *(*args)(void);
    const struct script_field *(*reply)(void);
    size_t args_size;
    size_t reply_size;
    struct script_source *source; /* built on first use */
};

/* A call with a copy of its arguments. */
struct script_call;

/* Runs a typed callback, whose type it restores. */
typedef void script_deliver_fn(void (*fn)(void), void *arg, const void *reply);

/* For the generated functions. It has either a `reply` to fill in, or a callback, or neither. */
struct script_call *script_prepare(const struct script *script, const void *args, void *reply,
                                   script_deliver_fn *deliver, void (*fn)(void), void *arg);

/* Every reply starts with these. Its strings, lists and JSON live until the callback returns, or
 * until the end of the scope of an AUTO_REPLY. */
#define SCRIPT_REPLY_HEAD                                                                          \
    enum script_verdict verdict;                                                                   \
    struct script_memory *memory;
#define AUTO_REPLY CLEANUP(script_reply_free)
void script_reply_free(void *reply);

#define V(constant, name) constant,
#define ENUM(name, ...) enum name { __VA_ARGS__ };
#define F(kind, member, ...) SCRIPT_TYPE_##kind(__VA_ARGS__) member;
#define OPT F
#define RECORD(name, ...)                                                                          \
    struct name {                                                                                  \
        __VA_ARGS__                                                                                \
    };
#define SCRIPT(name, flag, ARGS, REPLY)                                                            \
    RECORD(name##_args, ARGS char end;) /* C has no empty struct */                                \
    RECORD(name##_reply, SCRIPT_REPLY_HEAD REPLY)                                                  \
    typedef void name##_reply_fn(void *arg, const struct name##_reply *reply);                     \
    extern const struct script name##_script;                                                      \
    struct script_call *script_##name(const struct name##_args *args, name##_reply_fn *fn,         \
                                      void *arg);                                                  \
    struct script_call *script_##name##_into(const struct name##_args *args,                       \
                                             struct name##_reply *reply);
#include "coord/script_table.h"

/* These run a call and free it. The callback or the reply of a call may be NULL. script_wait blocks
 * as redis_wait does, and fails if the verdict is SCRIPT_ERROR or SCRIPT_ABANDONED. */
void script_send(struct redis *redis, struct script_call *call);
bool script_wait(struct redis *redis, struct script_call *call, struct error *err);

/* Their steps, for callers that repeat a call on some verdicts. script_read replaces the call's
 * reply. script_try is script_wait without script_end, which runs the callback and frees the call.
 */
struct command script_command(const struct redis *redis, const struct script_call *call);
enum script_verdict script_read(struct script_call *call, const redisReply *reply);
enum script_verdict script_try(struct redis *redis, struct script_call *call, struct error *err);
void script_end(struct script_call *call);

static inline bool script_failed(enum script_verdict verdict)
{
    return verdict == SCRIPT_ERROR || verdict == SCRIPT_ABANDONED;
}
