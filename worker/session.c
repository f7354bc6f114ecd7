/* A session's life on this worker.
 *
 *            +------------------- a command, and all is in order ------+
 *            |                                                         v
 *     IDLE --+-- a job --> WORKING <-- something to put right ----> RUNNING
 *      ^ |                    |                                        |
 *      | +--> TIDYING <-- FINISHING <----------------------------------+
 *      |         |            |
 *      +---------+------------+            IDLE, once it is dropped --> CLOSING
 *
 * WORKING, TIDYING and CLOSING are tasks. RUNNING waits for the guest, and FINISHING for Redis. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/text.h"
#include "worker/converge.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox.h"
#include "worker/transfer.h"

#define MOST_CUTS 3
#define TO(state) (1U << SESSION_##state)

static const unsigned moves[] = {
    [SESSION_IDLE] = TO(WORKING) | TO(RUNNING) | TO(FINISHING) | TO(TIDYING) | TO(CLOSING),
    [SESSION_WORKING] = TO(RUNNING) | TO(FINISHING) | TO(IDLE),
    [SESSION_RUNNING] = TO(WORKING) | TO(FINISHING) | TO(IDLE),
    [SESSION_FINISHING] = TO(TIDYING) | TO(IDLE),
    [SESSION_TIDYING] = TO(IDLE),
    [SESSION_CLOSING] = 0,
};

static void move(struct session *session, enum session_state to)
{
    if (!(moves[session->state] & 1U << to)) {
        log_error("session %s: no move from state %d to %d", session->key, session->state, to);
        abort();
    }
    session->state = to;
}

static void start_task(struct session *session, enum session_state state, loop_fn *task,
                       loop_fn *done)
{
    move(session, state);
    pool_run(session->worker->daemon.pool, task, done, session);
}

void session_wake(void *session)
{
    watch_soon(((struct session *)session)->driver);
}

static void become_idle(void *arg)
{
    struct session *session = arg;
    session->worker->running -= session->work != NULL;
    work_free(STEAL(session->work));
    move(session, SESSION_IDLE);
    session_wake(session);
}

static void tidy(void *arg)
{
    struct session *session = arg;
    struct work *work = session->work;
    struct error err = {ERROR_CHANNEL_LOST};
    for (int cuts = 0;
         sandbox_mend(session) && work && cuts < MOST_CUTS && err.code == ERROR_CHANNEL_LOST;
         cuts++) {
        AUTO_JS json_object *reply = guest_ask(work, work->tidying, &err);
        if (reply)
            return;
    }
    if (work && session->sandbox && !session->dropped)
        log_warning("tidying up after job %s of session %s: %s", js_str_or(work->job, "id", "?"),
                    session->key, err.message);
}

static void on_finished(void *arg, const redisReply *reply)
{
    struct session *session = arg;
    struct work *work = session->work;
    if (reply_failed(reply) ||
        text_in(reply_text(reply), (const char *[]){"fenced", "released", NULL}))
        session_drop(session);
    work->cancelled = false;
    if (work->tidying && !work->err.code && !session->dropped)
        start_task(session, SESSION_TIDYING, tidy, become_idle);
    else
        become_idle(session);
}

void session_on_ran(struct session *session)
{
    if (session->dropped) {
        become_idle(session);
        return;
    }
    if (session->sandbox)
        session->sandbox->is_new = false;
    struct command command = work_conclusion(session->work);
    move(session, SESSION_FINISHING);
    redis_send(session->worker->daemon.redis, &command, on_finished, session);
}

/* Every job's task may be repeated: a cut leaves the sandbox as it was, or one step further. */
static void perform(void *arg)
{
    struct work *work = ((struct session *)arg)->work;
    for (int cuts = 0; cuts < MOST_CUTS; cuts++) {
        if (converge_session(work, &work->err) && work->type->perform(work, &work->err)) {
            work->err.code = ERROR_NONE;
            return;
        }
        if (work->err.code != ERROR_CHANNEL_LOST)
            return;
    }
}

static void on_performed(void *arg)
{
    struct session *session = arg;
    struct work *work = session->work;
    if (!work->exec || work->err.code || session->dropped) {
        session_on_ran(session);
        return;
    }
    move(session, SESSION_RUNNING);
    exec_send(work);
}

void session_needs_task(struct session *session)
{
    if (session->dropped)
        become_idle(session);
    else
        start_task(session, SESSION_WORKING, perform, on_performed);
}

static void begin(struct session *session)
{
    struct work *work = session->work = STEAL(session->next);
    session->worker->running++;
    work->began_us = clock_us();
    if (!work_goes_on(work, &work->err)) {
        session_on_ran(session);
    } else if (work->type->perform == exec_prepare && converge_is_settled(work) &&
               exec_is_light(work)) {
        work->sandbox_state = "reused";
        exec_compose(work, &work->err);
        on_performed(session);
    } else {
        session_needs_task(session);
    }
}

static void close_sandbox(void *arg)
{
    sandbox_destroy(arg);
}

static void session_free(void *arg)
{
    struct session *session = arg;
    session->worker->session_count--;
    work_free(session->next);
    watch_free(session->driver);
    json_object_put(session->active);
    json_object_put(session->staged);
    json_object_put(session->turns);
    free(session->key);
    free(session->tenant);
    free(session->profile);
    free(session);
}

static void drive(void *arg)
{
    struct session *session = arg;
    if (session->state != SESSION_IDLE)
        return;
    if (session->dropped)
        start_task(session, SESSION_CLOSING, close_sandbox, session_free);
    else if (session->next)
        begin(session);
    else if (session->sandbox && !sandbox_is_up(session))
        start_task(session, SESSION_TIDYING, tidy, become_idle);
}

struct session *session_new(struct worker *worker, const char *key, int64_t fence,
                            const char *profile)
{
    struct session *session = mem_alloc(sizeof *session);
    session->worker = worker;
    session->key = mem_strdup(key);
    session->tenant = mem_strndup(key, strcspn(key, ":"));
    session->profile = mem_strdup(profile);
    session->fence = fence;
    session->staged = json_object_new_object();
    session->driver = watch_timer(worker->daemon.loop, drive, session);
    map_put(&worker->sessions, session->key, session);
    worker->session_count++;
    return session;
}

void session_give(struct session *session, struct work *work)
{
    work_free(session->next);
    session->next = work;
    session->last_seq = work->seq;
    drive(session);
}

static void interrupt(struct session *session)
{
    if (session->state == SESSION_RUNNING)
        exec_cancel(session->work);
    else if (session->work && session->work->transfer)
        transfer_abort(session->work->transfer);
}

void session_cancel(struct session *session, int64_t seq)
{
    if (session->next && session->next->seq == seq)
        session->next->cancelled = true;
    bool stoppable = session->state == SESSION_WORKING || session->state == SESSION_RUNNING;
    if (stoppable && session->work->seq == seq) {
        session->work->cancelled = true;
        interrupt(session);
    }
}

void session_resume_output(struct session *session)
{
    if (session->state == SESSION_RUNNING)
        exec_resume_output(session->work);
}

void session_drop(struct session *session)
{
    if (atomic_exchange(&session->dropped, true))
        return;
    map_remove(&session->worker->sessions, session->key);
    interrupt(session);
    session_wake(session);
}
