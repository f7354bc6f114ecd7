#include "cli/fleet.h"

#include <string.h>

#include "base/log.h"
#include "proto/text.h"

#define CHECK_MS 50

/* A flat list of fields and values. Those in `numbers` become numbers; with NULL, all do. */
static json_object *object_of(const redisReply *fields, const char *const *numbers)
{
    static const char *const inner[] = {"boot", "connection", "beat", "steady_since", NULL};
    json_object *object = json_object_new_object();
    for (size_t i = 0; i + 1 < reply_count(fields); i += 2) {
        const char *name = reply_text(reply_at(fields, i));
        if (!numbers || text_in(name, numbers))
            js_set_int(object, name, reply_int(reply_at(fields, i + 1)));
        else if (!text_in(name, inner))
            js_set_str(object, name, reply_text(reply_at(fields, i + 1)));
    }
    return object;
}

static int compare_ids(const void *a, const void *b)
{
    return strverscmp(js_str_or(*(json_object *const *)a, "id", ""),
                      js_str_or(*(json_object *const *)b, "id", ""));
}

static json_object *daemons_of(const redisReply *list)
{
    static const char *const numbers[] = {"pid", "capacity", "sessions", "running",
                                          "lag", "paused",   "lease_ms", NULL};
    json_object *daemons = json_object_new_array();
    for (size_t i = 0; i < reply_count(list); i++) {
        json_object *daemon = object_of(reply_at(list, i), numbers);
        js_set_bool(daemon, "alive", js_int(daemon, "lease_ms", 0) > 0);
        json_object_array_add(daemons, daemon);
    }
    json_object_array_sort(daemons, compare_ids);
    return daemons;
}

json_object *fleet_status(const redisReply *reply)
{
    AUTO_JS json_object *meta = object_of(reply_at(reply, 0), (const char *[]){"layout", NULL});
    json_object *status = json_object_new_object();
    js_copy_member(status, meta, "layout");
    js_copy_member(status, meta, "epoch");
    js_set(status, "schedulers", daemons_of(reply_at(reply, 3)));
    js_set(status, "workers", daemons_of(reply_at(reply, 2)));
    js_set(status, "sessions", object_of(reply_at(reply, 4), NULL));
    js_set(status, "stats", object_of(reply_at(reply, 1), NULL));
    return status;
}

bool inquiry_open(struct inquiry *inquiry, const struct config *config, struct error *err)
{
    if (!config_require(config, "redis", err))
        return false;
    log_setup("boxfleet", LOG_ERROR, LOG_BARE); /* the link's "waiting for it" would be untrue */
    inquiry->loop = loop_new();
    inquiry->pool = pool_new(inquiry->loop, 1);
    inquiry->redis = redis_open(inquiry->loop, inquiry->pool, config, "cli", err);
    return inquiry->redis;
}

struct question {
    struct inquiry *inquiry;
    struct answer answer;
    struct watch *timer;
};

static void on_answer(void *arg, const redisReply *reply)
{
    struct question *question = arg;
    answer_take(&question->answer, reply);
    loop_stop(question->inquiry->loop);
}

static void check_link(void *arg)
{
    struct question *question = arg;
    if (redis_trouble(question->inquiry->redis))
        redis_abandon(question->inquiry->redis);
    watch_after(question->timer, CHECK_MS);
}

bool inquiry_ask(struct inquiry *inquiry, struct command *command, redis_fn *fn, void *arg,
                 struct error *err)
{
    struct question question = {inquiry, {inquiry->redis, fn, arg, err}};
    question.timer = watch_timer(inquiry->loop, check_link, &question);
    watch_after(question.timer, CHECK_MS);
    redis_send(inquiry->redis, command, on_answer, &question);
    loop_run(inquiry->loop);
    watch_free(question.timer);
    return question.answer.is_good;
}

void inquiry_close(struct inquiry *inquiry)
{
    pool_free(inquiry->pool);
    redis_free(inquiry->redis);
    loop_free(inquiry->loop);
}
