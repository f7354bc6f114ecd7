#include "cli/client/redis_sync.h"

#include "lib/obs/log.h"

#define CHECK_MS 50

bool inquiry_open(struct inquiry *inquiry, const struct config *config, struct error *err)
{
    inquiry_hush_log();
    return inquiry_connect(inquiry, config, err);
}

void inquiry_hush_log(void)
{
    log_setup("boxfleet", LOG_ERROR, LOG_BARE);
}

bool inquiry_connect(struct inquiry *inquiry, const struct config *config, struct error *err)
{
    if (!config_require(config, "redis", err))
        return false;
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
    *inquiry = (struct inquiry){0};
}
