#include "worker/session/fenced.h"

#include <stdio.h>

#include "lib/util/text.h"

#define RETRY_MS 50

struct request {
    struct work *work;
    struct command command;
    json_object *fields;
    redis_fn *fn;
    void *arg;
    struct watch *timer;
    struct waiter *waiter;
};

struct command fenced_script(const struct session *session, enum script script)
{
    struct command command = redis_script(session->worker->daemon.redis, script);
    command_add_text(&command, session->key);
    command_add_int(&command, session->fence);
    return command;
}

static void send_copy(void *arg);

static void on_reply(void *arg, const redisReply *reply)
{
    struct request *request = arg;
    struct session *session = request->work->session;
    bool is_unknown = !reply_failed(reply) && text_equal(reply_text(reply), "unknown");
    if (is_unknown && !session->dropped) {
        if (!request->timer)
            request->timer = watch_timer(session->worker->daemon.loop, send_copy, request);
        watch_after(request->timer, RETRY_MS);
        return;
    }
    if (is_unknown || text_equal(reply_text(reply), "fenced")) {
        session_drop(session);
        reply = NULL;
    }
    request->fn(request->arg, reply_failed(reply) ? NULL : reply);
    if (request->waiter)
        waiter_wake(request->waiter);
    watch_free(request->timer);
    buf_free(&request->command.words);
    free(request);
}

static void send_copy(void *arg)
{
    struct request *request = arg;
    struct command copy = {.is_script = true, .script = request->command.script};
    command_append(&copy, &request->command);
    redis_send(request->work->worker->daemon.redis, &copy, on_reply, request);
}

static void begin(void *arg, struct waiter *waiter)
{
    struct request *request = arg;
    struct work *work = request->work;
    request->waiter = waiter;
    if (request->fields) {
        json_object_put(work->session->told);
        work->session->told = request->fields;
    }
    if (request->fields && work->claim) {
        js_set_int(work->claim, "attempts", work->earlier_runs);
        js_set_str(work->claim, "sent_to", work->sent_to);
    }
    send_copy(request);
}

static struct request *request_for(struct work *work, struct command *command, json_object *fields,
                                   redis_fn *fn, void *arg)
{
    struct request *request = mem_alloc(sizeof *request);
    *request = (struct request){work, *command, fields, fn, arg};
    *command = (struct command){0};
    return request;
}

void fenced_send(struct work *work, struct command *command, json_object *fields, redis_fn *fn,
                 void *arg)
{
    begin(request_for(work, command, fields, fn, arg), NULL);
}

void fenced_await(struct work *work, struct command *command, json_object *fields, redis_fn *fn,
                  void *arg)
{
    loop_await(work->worker->daemon.loop, begin, request_for(work, command, fields, fn, arg));
}

static void on_verdict(void *verdict, const redisReply *reply)
{
    snprintf(verdict, VERDICT_SIZE, "%s", reply_text(reply));
}

bool fenced_ask(struct work *work, struct command *command, json_object *fields,
                char verdict[VERDICT_SIZE], struct error *err)
{
    fenced_await(work, command, fields, on_verdict, verdict);
    return *verdict || error_set(err, ERROR_SANDBOX_FAILED, "Redis refused to change the session");
}
