#include <stdio.h>

#include "worker/session/private.h"

#define RETRY_MS 50

struct request {
    struct session *session;
    struct command command;
    json_object *fields;
    redis_fn *fn;
    void *arg;
    struct watch *timer;
    struct waiter *waiter;
};

struct command fenced_script(const struct session *session, enum script script)
{
    struct command command = redis_script(session->services->redis, script);
    command_add_text(&command, session->key);
    command_add_int(&command, session->fence);
    return command;
}

struct command fenced_task_script(const struct session *session, enum script script)
{
    struct command command = fenced_script(session, script);
    command_add_int(&command, session->task.job ? session->task.job->seq : 0);
    return command;
}

static void send_copy(void *arg);

static void on_reply(void *arg, const redisReply *reply)
{
    struct request *request = arg;
    struct session *session = request->session;
    bool is_unknown = !reply_failed(reply) && text_equal(reply_text(reply), "unknown");
    if (is_unknown && !session->dropped) {
        if (!request->timer)
            request->timer = watch_timer(session->services->loop, send_copy, request);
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
    redis_send(request->session->services->redis, &copy, on_reply, request);
}

static void begin(void *arg, struct waiter *waiter)
{
    struct request *request = arg;
    struct session *session = request->session;
    request->waiter = waiter;
    if (request->fields) {
        json_object_put(session->stored);
        session->stored = request->fields;
    }
    struct job_run *job = session->task.job;
    if (request->fields && job) {
        job->stored.lost_runs = job->lost_runs;
        snprintf(job->stored.sent_to, GUEST_ID_SIZE, "%s", job->sent_to);
    }
    send_copy(request);
}

static struct request *request_for(struct session *session, struct command *command,
                                   json_object *fields, redis_fn *fn, void *arg)
{
    struct request *request = mem_alloc(sizeof *request);
    *request = (struct request){session, *command, fields, fn, arg};
    *command = (struct command){0};
    return request;
}

void fenced_send(struct session *session, struct command *command, json_object *fields,
                 redis_fn *fn, void *arg)
{
    begin(request_for(session, command, fields, fn, arg), NULL);
}

void fenced_await(struct session *session, struct command *command, json_object *fields,
                  redis_fn *fn, void *arg)
{
    loop_await(session->services->loop, begin, request_for(session, command, fields, fn, arg));
}

static void on_verdict(void *verdict, const redisReply *reply)
{
    snprintf(verdict, VERDICT_SIZE, "%s", reply_text(reply));
}

bool fenced_call(struct session *session, struct command *command, json_object *fields,
                 char verdict[VERDICT_SIZE], struct error *err)
{
    fenced_await(session, command, fields, on_verdict, verdict);
    return *verdict || error_set(err, ERROR_SANDBOX_FAILED, "Redis refused to change the session");
}
