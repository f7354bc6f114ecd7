/* Takes jobs from Redis. A blocking command waits for the wake list without emptying it, and the
 * script that does is sent right behind it, so Redis runs it the moment there is work. A job is
 * thus marked as started only while its worker is connected. */
#include <stdio.h>

#include "proto/text.h"
#include "worker/state.h"

#define WAIT_SEC "2"
#define RETRY_MS 50

static void on_job(struct worker *worker, struct session *session, const redisReply *entry)
{
    int64_t fence = reply_int(reply_at(entry, 2));
    int64_t seq = reply_int(reply_at(entry, 3));
    if (session && session->fence != fence) {
        session_drop(session);
        session = NULL;
    }
    if (!session)
        session = session_new(worker, reply_text(reply_at(entry, 1)), fence,
                              reply_text(reply_at(entry, 5)));

    bool cancelled = reply_int(reply_at(entry, 8));
    if (seq > session->last_seq) {
        struct work *work = work_new(session, seq, reply_bytes(reply_at(entry, 4)));
        work->catalog_revision = reply_int(reply_at(entry, 6));
        work->queued_us = reply_int(reply_at(entry, 7));
        work->earlier_runs = (int)reply_int(reply_at(entry, 9));
        work->cancelled = cancelled;
        session_give(session, work);
        return;
    }
    /* It is handed out again after a lost connection, which may have cost it these two wakes. */
    session_resume_output(session);
    if (cancelled)
        session_cancel(session, seq);
}

static void on_entry(struct worker *worker, const redisReply *entry)
{
    const char *why = reply_text(reply_at(entry, 0));
    struct session *session = map_get(&worker->sessions, reply_text(reply_at(entry, 1)));
    if (text_equal(why, "j"))
        on_job(worker, session, entry);
    else if (session && text_equal(why, "c"))
        session_cancel(session, reply_int(reply_at(entry, 3)));
    else if (session)
        session_resume_output(session);
}

/* A Redis that is full refuses to wait, though it still hands out jobs. */
static void on_waited(void *arg, const redisReply *reply)
{
    ((struct worker *)arg)->intake.cannot_wait = reply_failed(reply);
}

static void on_taken(void *arg, const redisReply *reply)
{
    struct worker *worker = arg;
    worker->intake.waiting = false;
    if (!reply)
        return;
    if (worker->intake.open && text_equal(worker->intake.boot, worker->boot)) {
        worker->intake.drained = text_equal(reply_text(reply_at(reply, 0)), "draining");
        for (size_t i = 1; i < reply_count(reply); i++)
            on_entry(worker, reply_at(reply, i));
    }
    /* A worker that has been evicted hears so from its next heartbeat. */
    if (reply->type != REDIS_REPLY_ARRAY || (worker->intake.cannot_wait && reply_count(reply) <= 1))
        watch_after(worker->intake.timer, RETRY_MS);
    else
        watch_soon(worker->intake.timer); /* after the jobs have gone to their guests */
}

void intake_wait(void *arg)
{
    struct worker *worker = arg;
    struct redis *redis = worker->daemon.blocking;
    if (worker->intake.waiting || !worker->intake.open)
        return;
    worker->intake.waiting = true;
    snprintf(worker->intake.boot, sizeof worker->intake.boot, "%s", worker->boot);

    AUTO_FREE char *list = mem_printf("%swake:%s", worker->config->redis_prefix, worker->daemon.id);
    struct command wait = {0};
    const char *words[] = {"BLMOVE", list, list, "LEFT", "LEFT", WAIT_SEC};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        command_add_text(&wait, words[i]);
    redis_send(redis, &wait, on_waited, worker);

    struct command take = redis_script(redis, SCRIPT_TAKE);
    command_add_text(&take, worker->boot);
    command_add_int(&take, redis_generation(redis));
    redis_send(redis, &take, on_taken, worker);
}
