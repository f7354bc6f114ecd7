/* A session's life on this worker.
 *
 *            +------------------- a command, and all is in order ------+
 *            |                                                         v
 *     IDLE --+-- a job --> WORKING <-- something to put right ----> RUNNING
 *     ^ ^ |                   |                                        |
 *     | | +--> TENDING        +----------> FINISHING <-----------------+
 *     | +---------+                           |
 *     +---------------------------------------+      IDLE, once it is dropped --> CLOSING
 *
 * WORKING, TENDING (a chore) and CLOSING are tasks. RUNNING waits for the guest, and FINISHING for
 * Redis. */
#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/sandbox.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/maintenance.h"
#include "worker/session/reconcile.h"
#include "worker/session/record.h"
#include "worker/session/redis_fields.h"

#define MAX_CUTS 3
#define MAX_NOTICES 16
#define CHORE_PAUSE_MS 10  /* so that no chore can spin */
#define CHORE_REST_MS 1000 /* after one that failed, at least */
#define SLOT_MS 10000      /* a guest that takes longer to pack holds up no other */
#define TO(state) (1U << SESSION_##state)

static const unsigned moves[] = {
    [SESSION_IDLE] = TO(WORKING) | TO(RUNNING) | TO(FINISHING) | TO(TENDING) | TO(CLOSING),
    [SESSION_WORKING] = TO(RUNNING) | TO(FINISHING) | TO(IDLE),
    [SESSION_RUNNING] = TO(WORKING) | TO(FINISHING) | TO(IDLE),
    [SESSION_FINISHING] = TO(IDLE),
    [SESSION_TENDING] = TO(IDLE),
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

void session_add_notice(struct session *session, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = mem_vprintf(format, args);
    va_end(args);
    json_object *notices = js_array(session->news, "notices");
    if (js_contains(notices, text))
        return;
    if (js_len(notices) >= MAX_NOTICES)
        json_object_array_del_idx(notices, 0, 1);
    js_push_str(notices, text);
    session->dirty = true;
}

static void become_idle(struct session *session)
{
    if (session->work->job) {
        session->worker->running--;
        session->attended_ms = clock_ms();
    }
    if (session->work->job || session->work->shows_use)
        session->used_ms = clock_ms();
    work_free(STEAL(session->work));
    move(session, SESSION_IDLE);
    session_wake(session);
}

static void on_finished(void *arg, const redisReply *reply)
{
    struct session *session = arg;
    CRASH_POINT("finished");
    work_on_concluded(session->work, reply);
    become_idle(session);
}

void session_on_ran(struct session *session)
{
    if (session->dropped || session->work->has_outcome) {
        become_idle(session);
        return;
    }
    CRASH_POINT("ran");
    if (session->sandbox)
        session->sandbox->is_new = false;
    move(session, SESSION_FINISHING);
    work_conclude(session->work, on_finished, session);
}

/* A command that may have started is seen to its end before anything else is looked at. */
static bool attempt(struct work *work, struct error *err)
{
    int64_t loading_us = clock_us();
    bool is_loaded = fields_load(work, err);
    work->staged_us += clock_us() - loading_us;
    if (!is_loaded && !(*work->sent_to && work->session->active))
        return false;
    if (!record_check_job(work, err))
        return false;
    if (work->has_outcome)
        return true;
    bool is_decided = false;
    if (!exec_recover(work, &is_decided, err) || is_decided)
        return is_decided;
    if (!fields_load(work, err) || !work_may_continue(work, err))
        return false;
    if (!converge_session(work, err))
        return err->code == ERROR_ELSEWHERE && chore_move_away(work, err);
    return work->type->perform(work, err) ||
           (work->start_failed && chore_retry_elsewhere(work, err));
}

/* Every job's task may be repeated: a cut leaves the sandbox as it was, or one step further. */
static void perform(void *arg)
{
    struct work *work = ((struct session *)arg)->work;
    LOG_ABOUT(work_subject(work));
    for (int cuts = 0; cuts < MAX_CUTS; cuts++) {
        if (attempt(work, &work->err)) {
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
    asides_resume(session);
    if (!work->exec || work->err.code || work->has_outcome || session->dropped) {
        session_on_ran(session);
        return;
    }
    CRASH_POINT("converged");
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
    if (work->type->perform == exec_prepare && !work->cancelled && !*work->sent_to &&
        converge_is_settled(work) && exec_is_light(work)) {
        work_use_sandbox(work);
        exec_compose(work, &work->err);
        on_performed(session);
    } else {
        session_needs_task(session);
    }
}

static void tend(void *arg)
{
    struct work *work = ((struct session *)arg)->work;
    LOG_ABOUT(work_subject(work));
    if (work->chore->perform(work, &work->err) || work->cancelled)
        work->err.code = ERROR_NONE;
}

/* One that fails after a long time is not tried again at once, as jobs may have to wait for it. */
static void on_tended(void *arg)
{
    struct session *session = arg;
    struct work *work = session->work;
    int64_t took_ms = (clock_us() - work->began_us) / 1000;
    if (work->packing_slot && *work->packing_slot == work->began_us / 1000)
        *work->packing_slot = 0;
    session->rest_until_ms = clock_ms() + CHORE_PAUSE_MS;
    if (work->err.code && !session->dropped) {
        LOG_ABOUT(work_subject(work));
        log_warning("%s: %s", work->chore->doing, work->err.message);
        session->failures = MIN(session->failures + 1, 5);
        session->rest_until_ms += MAX(CHORE_REST_MS << (session->failures - 1), 4 * took_ms);
        session->must_yield = false;
    } else {
        session->failures = 0;
    }
    asides_resume(session);
    become_idle(session);
}

static bool start_chore(struct session *session, const struct chore *chore)
{
    int64_t *slot = session->worker->packing_since_ms;
    int64_t now_us = clock_us();
    while (chore->packs && *slot && *slot + SLOT_MS > now_us / 1000)
        if (++slot == session->worker->packing_since_ms + PACKING_SLOTS)
            return false;
    if (chore->answers_yield)
        session->must_yield = false;
    session->work = work_new_chore(session, chore);
    session->work->began_us = now_us;
    if (chore->packs)
        *(session->work->packing_slot = slot) = now_us / 1000;
    start_task(session, SESSION_TENDING, tend, on_tended);
    return true;
}

static void release_sandbox(void *arg)
{
    sandbox_release(((struct session *)arg)->sandbox);
}

static void session_free(void *arg)
{
    struct session *session = arg;
    session->worker->session_count--;
    work_free(session->next);
    watch_free(session->driver);
    ledger_trim(&session->ledger, 0);
    json_object *objects[] = {
        session->active, session->staged,           session->turns, session->news, session->tidying,
        session->told,   session->record.checkpoint};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        json_object_put(objects[i]);
    free(session->record.checkpoint_at);
    free(session->fate);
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
    if (session->dropped) {
        if (!session->asides.concluding)
            start_task(session, SESSION_CLOSING, release_sandbox, session_free);
        return;
    }
    int64_t later_ms = -1;
    const struct chore *chore = chore_due(session, &later_ms);
    if (chore && start_chore(session, chore))
        return;
    if (session->next)
        begin(session);
    else if (chore || later_ms >= 0)
        watch_after(session->driver, chore ? CHORE_PAUSE_MS : later_ms);
}

struct session *session_new(struct worker *worker, const char *key, int64_t fence)
{
    struct session *session = mem_alloc(sizeof *session);
    session->worker = worker;
    session->key = mem_strdup(key);
    session->tenant = mem_strndup(key, strcspn(key, ":"));
    session->is_pseudo = strlen(key) == strlen(session->tenant) + 1;
    session->fence = fence;
    session->staged = json_object_new_object();
    session->driver = watch_timer(worker->daemon.loop, drive, session);
    session->attended_ms = session->used_ms = clock_ms();
    ledger_init(&session->ledger, &worker->ledgers);
    TAILQ_INIT(&session->asides.open);
    map_put(&worker->sessions, session->key, session);
    worker->session_count++;
    return session;
}

static void interrupt(struct session *session)
{
    if (session->state == SESSION_RUNNING)
        exec_cancel(session->work);
    else if (session->work && session->work->transfer)
        transfer_abort(session->work->transfer);
}

void session_give(struct session *session, struct work *work)
{
    work_free(session->next);
    session->next = work;
    session->last_seq = work->seq;
    session->must_yield = false;
    if (session->state == SESSION_TENDING && session->work->chore->gives_way) {
        session->work->cancelled = true;
        interrupt(session);
    }
    drive(session);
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
    asides_drop(session);
    interrupt(session);
    session_wake(session);
}
