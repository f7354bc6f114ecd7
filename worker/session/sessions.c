/* The set of a worker's sessions, and what it tells a Redis that has lost its data. */
#include "lib/util/fault.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

struct sessions *sessions_new(struct services *services, struct warm_pool *warm_pool,
                              const struct job_handler *const *handlers)
{
    struct sessions *sessions = mem_alloc(sizeof *sessions);
    *sessions = (struct sessions){services, warm_pool, handlers, .metrics = metrics_new()};
    catalogs_init(&sessions->catalogs, services->store, services->redis);
    ledgers_init(&sessions->ledgers);
    return sessions;
}

void sessions_free(struct sessions *sessions)
{
    if (!sessions)
        return;
    catalogs_free(&sessions->catalogs);
    map_free(&sessions->by_key);
    free(sessions->metrics);
    free(sessions);
}

struct session_counts sessions_count(const struct sessions *sessions)
{
    ASSERT_ON_LOOP();
    return (struct session_counts){map_count(&sessions->by_key), sessions->allocated,
                                   sessions->running_jobs};
}

struct session *sessions_find(struct sessions *sessions, const char *key, int64_t fence)
{
    ASSERT_ON_LOOP();
    struct session *session = map_get(&sessions->by_key, key);
    if (!session || session->fence == fence)
        return session;
    session_drop(session);
    return NULL;
}

void sessions_drop_all(struct sessions *sessions)
{
    MAP_EACH (item, &sessions->by_key)
        session_drop(item.value);
}

struct announcement {
    struct sessions *sessions;
    char *key;
    int64_t fence;
};

static void on_announced(void *arg, const struct session_announce_reply *reply)
{
    AUTO_FREE struct announcement *about = arg;
    AUTO_FREE char *key = about->key;
    struct session *session = map_get(&about->sessions->by_key, key);
    if (reply->verdict == SCRIPT_FENCED && session && session->fence == about->fence)
        session_drop(session);
}

/* The fields of a job's hash that Redis needs to know it as running. */
static json_object *describe_job(const struct job_run *job)
{
    json_object *fields = json_object_new_object();
    js_set_str(fields, "id", job->spec.common.id);
    js_set_str(fields, "type", job->spec.common.type);
    js_set_str(fields, "admitted", job->admitted);
    js_set_str(fields, "fingerprint", job->fingerprint);
    js_set_str(fields, "first", job->first);
    js_set_str(fields, "sent_to", job->stored.sent_to);
    js_set_int(fields, "attempts", job->stored.lost_runs);
    /* No scheduler has the body of one that an operator's command has queued. */
    if (text_equal(job->spec.common.type, "session")) {
        js_set_bytes(fields, "body", js_text(job->body));
        js_set_int(fields, "size", (int64_t)job->size);
    }
    return fields;
}

/* It reads only what the loop owns, so a task may be running. */
static void announce(struct session *session, const char *epoch)
{
    const struct job_run *latest = NULL;
    struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link) {
        if (job->seq && job->state == JOB_RUNNING) /* Redis may have lost chunks, and their count */
            exec_stream_truncate(job);
        if (job->seq && job->state != JOB_FINISHING)
            latest = job;
    }
    AUTO_JS json_object *running = latest ? describe_job(latest) : NULL;
    AUTO_JS json_object *ledger = session->stored && !SWITCHED_OFF("ledger")
                                      ? ledger_write(&session->ledger, SIZE_MAX)
                                      : NULL;

    struct session_announce_args args = {.seq = session->last_seq,
                                         .epoch = epoch,
                                         .fields = session->stored,
                                         .running_job = running};
    struct announcement *about = mem_alloc(sizeof *about);
    *about = (struct announcement){session->all, mem_strdup(session->key), session->fence};
    script_send(session->services->redis,
                fenced_announcement(session, args, ledger, on_announced, about));
}

void sessions_announce(struct sessions *sessions, const char *epoch)
{
    ASSERT_ON_LOOP();
    MAP_EACH (item, &sessions->by_key)
        announce(item.value, epoch);
}
