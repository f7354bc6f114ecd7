#include "worker/daemon/intake.h"

#include <stdio.h>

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

static void on_entry(struct intake *intake, const redisReply *entry)
{
    char why = *reply_text(reply_at(entry, WHY));
    const char *key = reply_text(reply_at(entry, SESSION));
    int64_t fence = reply_int(reply_at(entry, FENCE));
    int64_t seq = reply_int(reply_at(entry, SEQ));
    struct session *session = sessions_find(intake->sessions, key, fence);
    if (!session && (why == 'c' || why == 'o'))
        return;
    if (!session)
        session = sessions_add(intake->sessions, key, fence);

    if (why == 'j' || why == 'p')
        session_assign(session, &(struct job_assignment){
                                    .seq = seq,
                                    .body = reply_bytes(reply_at(entry, BODY)),
                                    .admitted = reply_text(reply_at(entry, ADMITTED)),
                                    .fingerprint = reply_text(reply_at(entry, FINGERPRINT)),
                                    .first = reply_text(reply_at(entry, FIRST)),
                                    .traceparent = reply_text(reply_at(entry, TRACEPARENT)),
                                    .sent_to = reply_text(reply_at(entry, SENT_TO)),
                                    .latest_guest = reply_text(reply_at(entry, LIFE)),
                                    .catalog_revision = reply_int(reply_at(entry, CATALOG)),
                                    .queued_us = reply_int(reply_at(entry, QUEUED_US)),
                                    .attempts = reply_int(reply_at(entry, ATTEMPTS)),
                                    .is_cancelled = reply_int(reply_at(entry, CANCEL)),
                                    .was_interrupted = reply_int(reply_at(entry, INTERRUPTIONS))});
    else if (why == 'c')
        session_cancel(session, seq);
    else if (why == 'o')
        session_resume_output(session);
    else
        session_notify(session, seq, why == 'y');
}

/* A Redis that is full refuses to wait, though it still hands out jobs. */
static void on_waited(void *arg, const redisReply *reply)
{
    ((struct intake *)arg)->cannot_wait = reply_failed(reply);
}

static void on_taken(void *arg, const redisReply *reply)
{
    struct intake *intake = arg;
    intake->is_waiting = false;
    if (!reply)
        return;
    if (intake->services->is_member && text_equal(intake->boot, intake->services->boot)) {
        /* After a reconnect, only the next take brings the jobs of a reply that was lost. This
         * one's process requests must not overtake those, and that take hands them out again in
         * order. */
        bool is_repeat = intake->generation != redis_generation(intake->redis);
        intake->is_drained = !is_repeat && text_equal(reply_text(reply_at(reply, 0)), "draining");
        for (size_t i = 1; i < reply_count(reply); i++)
            if (!is_repeat || !text_equal(reply_text(reply_at(reply_at(reply, i), WHY)), "p"))
                on_entry(intake, reply_at(reply, i));
    }
    /* A worker that has been evicted hears so from its next heartbeat. */
    if (reply->type != REDIS_REPLY_ARRAY || (intake->cannot_wait && reply_count(reply) <= 1))
        watch_after(intake->timer, RETRY_MS);
    else
        watch_soon(intake->timer); /* after the jobs have gone to their guests */
}

void intake_wait(void *arg)
{
    struct intake *intake = arg;
    struct redis *redis = intake->redis;
    if (intake->is_waiting || !intake->services->is_member)
        return;
    intake->is_waiting = true;
    snprintf(intake->boot, sizeof intake->boot, "%s", intake->services->boot);

    AUTO_FREE char *list = mem_printf("%swake:%s", intake->services->config->redis_prefix,
                                      intake->services->worker_id);
    struct command wait = {0};
    const char *words[] = {"BLMOVE", list, list, "LEFT", "LEFT", WAIT_SEC};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        command_add_text(&wait, words[i]);
    redis_send(redis, &wait, on_waited, intake);

    struct command take = redis_script(redis, SCRIPT_TAKE);
    command_add_text(&take, intake->services->boot);
    intake->generation = redis_generation(redis);
    command_add_int(&take, intake->generation);
    redis_send(redis, &take, on_taken, intake);
}
