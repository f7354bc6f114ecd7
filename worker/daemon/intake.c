/* Takes jobs from Redis. A blocking command waits for the wake list without emptying it, and the
 * script that does is sent right behind it, so Redis runs it the moment there is work. A job is
 * thus marked as started only while its worker is connected. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "worker/session/private.h"

#define WAIT_SEC "2"
#define RETRY_MS 50

/* The places in an entry of take.lua's reply. */
enum {
    WHY,
    SESSION,
    FENCE,
    SEQ,
    CATALOG,
    QUEUED_US,
    BODY,
    ADMITTED,
    CANCEL,
    ATTEMPTS,
    FINGERPRINT,
    FIRST,
    SENT_TO,
    INTERRUPTIONS,
    EXPIRES,
    TRACEPARENT,
    LIFE
};

static struct work *work_of(struct session *session, const redisReply *entry)
{
    static const struct {
        const char *name;
        size_t at;
    } claimed[] = {{"admitted", ADMITTED},
                   {"attempts", ATTEMPTS},
                   {"fingerprint", FINGERPRINT},
                   {"first", FIRST},
                   {"sent_to", SENT_TO}};
    struct work *work =
        work_new(session, reply_int(reply_at(entry, SEQ)), reply_bytes(reply_at(entry, BODY)));
    work->catalog_revision = reply_int(reply_at(entry, CATALOG));
    work->admitted_us = clock_us() - MAX(reply_int(reply_at(entry, QUEUED_US)), 0);
    work->cancelled = reply_int(reply_at(entry, CANCEL));
    work->earlier_runs = (int)reply_int(reply_at(entry, ATTEMPTS));
    work->was_interrupted = reply_int(reply_at(entry, INTERRUPTIONS));
    snprintf(work->sent_to, sizeof work->sent_to, "%s", reply_text(reply_at(entry, SENT_TO)));
    work->name = mem_printf("%s-%.16s", reply_text(reply_at(entry, ADMITTED)),
                            reply_text(reply_at(entry, FINGERPRINT)));
    if (*reply_text(reply_at(entry, TRACEPARENT)))
        work->traceparent = mem_strdup(reply_text(reply_at(entry, TRACEPARENT)));
    work->claim = json_object_new_object();
    for (size_t i = 0; i < COUNT_OF(claimed); i++)
        js_set_str(work->claim, claimed[i].name, reply_text(reply_at(entry, claimed[i].at)));
    js_copy_member(work->claim, work->job, "id");
    js_copy_member(work->claim, work->job, "type");
    /* No scheduler has the body of one that an operator's command has queued. */
    if (text_equal(js_str(work->job, "type"), "session")) {
        js_set_bytes(work->claim, "body", reply_bytes(reply_at(entry, BODY)));
        js_set_int(work->claim, "size", (int64_t)work->size);
    }
    return work;
}

static void on_job(struct session *session, const redisReply *entry)
{
    int64_t seq = reply_int(reply_at(entry, SEQ));
    if (seq > session->last_seq) {
        CRASH_POINT("taken");
        struct work *work = work_of(session, entry);
        /* A job that is handed out again may have been sent by this worker, which then dropped the
         * session. Not if it has known the session since an earlier job: then a reply was lost. */
        if (!*work->sent_to && !session->last_seq && *reply_text(reply_at(entry, LIFE))) {
            snprintf(work->sent_to, sizeof work->sent_to, "%s", reply_text(reply_at(entry, LIFE)));
            js_set_str(work->claim, "sent_to", work->sent_to);
        }
        session_give(session, work);
        return;
    }
    /* It is handed out again after a lost connection, which may have cost it these two wakes. */
    session_resume_output(session);
    if (reply_int(reply_at(entry, CANCEL)))
        session_cancel(session, seq);
}

static void on_entry(struct worker *worker, const redisReply *entry)
{
    char why = *reply_text(reply_at(entry, WHY));
    const char *key = reply_text(reply_at(entry, SESSION));
    int64_t fence = reply_int(reply_at(entry, FENCE));
    struct session *session = map_get(&worker->sessions, key);
    if (session && session->fence != fence) {
        session_drop(session);
        session = NULL;
    }
    if (!session && (why == 'c' || why == 'o'))
        return;
    if (!session)
        session = session_new(worker, key, fence);

    if (why == 'j') {
        on_job(session, entry);
    } else if (why == 'p') {
        asides_give(work_of(session, entry));
    } else if (why == 'c') {
        session_cancel(session, reply_int(reply_at(entry, SEQ)));
    } else if (why == 'o') {
        session_resume_output(session);
    } else {
        /* A job that has ended gives its number to no other, also after a recovery. */
        session->last_seq = MAX(session->last_seq, reply_int(reply_at(entry, SEQ)));
        session->must_yield |= why == 'y';
        session->rest_until_ms = why == 'y' ? 0 : session->rest_until_ms;
        session_wake(session);
    }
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
        /* After a reconnect, only the next take brings the jobs of a reply that was lost. This
         * one's asides must not overtake those, and that take hands them out again in order. */
        bool is_repeat = worker->intake.generation != redis_generation(worker->daemon.blocking);
        worker->intake.drained =
            !is_repeat && text_equal(reply_text(reply_at(reply, 0)), "draining");
        for (size_t i = 1; i < reply_count(reply); i++)
            if (!is_repeat || !text_equal(reply_text(reply_at(reply_at(reply, i), WHY)), "p"))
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
    worker->intake.generation = redis_generation(redis);
    command_add_int(&take, worker->intake.generation);
    redis_send(redis, &take, on_taken, worker);
}
