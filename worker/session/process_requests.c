#include "worker/session/process_requests.h"

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/job.h"
#include "worker/jobs/process.h"
#include "worker/sandbox/sandbox.h"
#include "worker/sandbox/transfer.h"

#define TIMEOUT_MS 30000
#define MAX_SENDS 8

struct aside {
    TAILQ_ENTRY(aside) link;
    struct work *work;
    json_object *request;
    struct buf data;
    bool is_write;
    struct call call;
    struct watch *deadline;
    int sends;
};

static void pump(struct asides *asides);

/* Returns its work. */
static struct work *close_aside(struct aside *aside)
{
    struct work *work = aside->work;
    TAILQ_REMOVE(&work->session->asides.open, aside, link);
    call_abandon(&aside->call);
    watch_free(aside->deadline);
    json_object_put(aside->request);
    buf_free(&aside->data);
    free(aside);
    return work;
}

static void on_concluded(void *arg, const redisReply *reply)
{
    struct work *work = arg;
    struct session *session = work->session;
    work_on_concluded(work, reply);
    work_free(work);
    session->asides.concluding--;
    session->attended_ms = session->used_ms = clock_ms();
    if (session->dropped)
        session_wake(session);
}

static void conclude(struct aside *aside)
{
    struct work *work = close_aside(aside);
    work->session->asides.concluding++;
    work_conclude(work, on_concluded, work);
}

static void give_up(struct aside *aside, const char *why)
{
    error_set(&aside->work->err, aside->is_write ? ERROR_SANDBOX_LOST : ERROR_SANDBOX_FAILED,
              "%s%s", why,
              aside->is_write ? ", and the process may or may not have got the data" : "");
    conclude(aside);
}

static void on_deadline(void *arg)
{
    struct aside *aside = arg;
    struct asides *asides = &aside->work->session->asides;
    give_up(aside, "the sandbox's guest does not answer");
    pump(asides);
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    (void)arg, (void)type, (void)data;
}

static void on_end(void *arg, json_object *answer, struct bytes raw)
{
    AUTO_JS json_object *reply = answer;
    struct aside *aside = arg;
    struct work *work = aside->work;
    struct session *session = work->session;
    watch_stop(aside->deadline);
    if (!reply) {
        session_wake(session); /* to attach again */
        return;
    }
    if (guest_reply_is_ok(reply, &work->err))
        process_report(work, reply, raw);
    if (work->err.code == ERROR_NOT_FOUND && aside->is_write &&
        (work->was_interrupted || aside->sends > 1))
        give_up(aside, "the sandbox was replaced");
    else
        conclude(aside);
    pump(&session->asides);
}

/* Nothing passes a write, which keeps the order and bounds what the channel must buffer. */
static void pump(struct asides *asides)
{
    static const struct call_events events = {on_data, NULL, on_end};
    for (struct aside *aside = TAILQ_FIRST(&asides->open), *next;
         aside && asides->channel && channel_is_up(asides->channel); aside = next) {
        next = TAILQ_NEXT(aside, link);
        if (!aside->call.channel && ++aside->sends > MAX_SENDS) {
            give_up(aside, "the channel to the sandbox keeps being cut");
            continue;
        }
        if (!aside->call.channel) {
            aside->call = (struct call){&events, aside};
            if (call_open(&aside->call, asides->channel, aside->request, buf_bytes(&aside->data)))
                watch_after(aside->deadline, js_int(aside->request, "wait_ms", 0) + TIMEOUT_MS);
        }
        if (aside->is_write)
            return;
    }
}

static struct aside *find(const struct asides *asides, const json_object *job)
{
    struct aside *aside;
    TAILQ_FOREACH (aside, &asides->open, link)
        if (text_equal(js_str(aside->work->job, "id"), js_str(job, "id")))
            break;
    return aside;
}

void asides_give(struct work *work)
{
    struct session *session = work->session;
    bool is_cancelled = work->cancelled && job_is_repeatable(work->job); /* others may have acted */
    struct aside *aside = find(&session->asides, work->job);
    if (aside) {
        work_free(work);
    } else {
        aside = mem_alloc(sizeof *aside);
        aside->work = work;
        aside->is_write = text_equal(js_str(work->job, "op"), "write");
        aside->deadline = watch_timer(work->worker->daemon.loop, on_deadline, aside);
        aside->request = process_plea(work, &aside->data, &work->err);
        work->began_us = clock_us();
        TAILQ_INSERT_TAIL(&session->asides.open, aside, link);
    }
    if (is_cancelled)
        error_set(&aside->work->err, ERROR_CANCELLED, "the job was cancelled");
    if (aside->work->err.code)
        conclude(aside);
    pump(&session->asides);
    if (!session->asides.channel)
        session_wake(session);
}

void asides_resume(struct session *session)
{
    struct sandbox *sandbox = session->sandbox;
    if (!session->loaded || !sandbox || !sandbox->is_ready)
        return;
    sandbox->asides = &session->asides;
    session->asides.channel = sandbox->channel;
    pump(&session->asides);
}

void asides_lose_channel(struct asides *asides)
{
    if (!asides)
        return;
    asides->channel = NULL;
    struct aside *aside;
    TAILQ_FOREACH (aside, &asides->open, link) {
        call_abandon(&aside->call);
        watch_stop(aside->deadline);
    }
}

void asides_drop(struct session *session)
{
    for (struct aside *aside = TAILQ_FIRST(&session->asides.open), *next; aside; aside = next) {
        next = TAILQ_NEXT(aside, link);
        work_free(close_aside(aside));
    }
}
