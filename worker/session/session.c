/* Drives a session: starts its jobs and its maintenance, and closes it once it is dropped. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/state.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

#define MAINTENANCE_PAUSE_MS 10   /* so that no maintenance can spin */
#define MIN_BACKOFF_MS 1000       /* after maintenance that failed */
#define MAX_PACKING_SLOT_MS 10000 /* a guest that takes longer to pack holds up no other */

static const struct state states[] = {
    [SESSION_IDLE] = {"idle", STATE_BIT(SESSION_PREPARING) | STATE_BIT(SESSION_MAINTAINING) |
                                  STATE_BIT(SESSION_CLOSING)},
    [SESSION_PREPARING] = {"preparing", STATE_BIT(SESSION_IDLE)},
    [SESSION_MAINTAINING] = {"maintaining", STATE_BIT(SESSION_IDLE)},
    [SESSION_CLOSING] = {"closing", 0},
};

static void set_state(struct session *session, enum session_state state)
{
    ASSERT_ON_LOOP();
    state_check_move(states, session->state, state);
    session->state = state;

    const struct task *task = &session->task;
    assert((state == SESSION_PREPARING) == (task->job != NULL));
    assert((state == SESSION_MAINTAINING) == (task->maintenance != MAINTENANCE_NONE));
    assert(!task->job || task->job->state == JOB_PREPARING);
    assert(state != SESSION_CLOSING || (session->dropped && TAILQ_EMPTY(&session->jobs)));
    assert(!session->sandbox || sandbox_has_workspace(session->sandbox));
    assert(!session->sandbox || session->workspace == WORKSPACE_LIVE);
}

static void start_task(struct session *session, enum session_state state, loop_fn *run,
                       loop_fn *on_done)
{
    session_copy_view(session);
    set_state(session, state);
    pool_run(session->services->pool, run, on_done, session);
}

static void end_task(struct session *session)
{
    session_free_view(session);
    session->task = (struct task){0};
    set_state(session, SESSION_IDLE);
    session_wake(session);
}

void session_wake(void *session)
{
    watch_soon(((struct session *)session)->driver);
}

struct context session_new_context(struct session *session)
{
    const char *name = session->key + strlen(session->tenant) + 1;
    return (struct context){.services = session->services,
                            .session_key = session->key,
                            .subject = {.tenant = session->tenant, .session = name},
                            .disowned = &session->dropped};
}

/* --- Jobs --- */

static void remove_job(struct job_run *job)
{
    struct session *session = job->session;
    if (job->began_us && job->seq)
        session->all->running_jobs--;
    session->attended_ms = session->used_ms = clock_ms();
    TAILQ_REMOVE(&session->jobs, job, link);
    job_run_free(job);
    session_wake(session);
}

static void on_outcome_stored(void *job, const struct finish_reply *reply)
{
    if (((struct job_run *)job)->seq)
        CRASH_POINT("finished");
    job_on_outcome_stored(job, reply);
    remove_job(job);
}

void session_finish_job(struct job_run *job)
{
    if (job->session->dropped || job->was_answered) {
        remove_job(job);
        return;
    }
    if (job->seq)
        CRASH_POINT("ran");
    job_set_state(job, JOB_FINISHING);
    job_store_outcome(job, on_outcome_stored);
}

void session_requeue_job(struct job_run *job)
{
    job_set_state(job, JOB_WAITING);
    session_wake(job->session);
}

static void send_or_finish(struct job_run *job)
{
    struct session *session = job->session;
    if (session->sandbox)
        session->sandbox->is_pristine = false;
    if (!job->exec || job->err.code || job->was_answered || session->dropped) {
        session_finish_job(job);
        return;
    }
    CRASH_POINT("prepared");
    job_set_state(job, JOB_RUNNING);
    exec_send(job, session->sandbox);
}

static void prepare_job(void *arg)
{
    struct job_run *job = ((struct session *)arg)->task.job;
    LOG_ABOUT(job->context.subject);
    if (reconcile_job(job, &job->err))
        job->err.code = ERROR_NONE;
}

static void on_job_prepared(void *arg)
{
    struct session *session = arg;
    struct job_run *job = session->task.job;
    end_task(session);
    send_or_finish(job);
}

static void interrupt_job(struct job_run *job)
{
    if (job->state == JOB_RUNNING)
        exec_interrupt(job);
    else if (job->state == JOB_PREPARING)
        context_interrupt(&job->context);
}

static void start_job(struct job_run *job, bool follows_ordered_job)
{
    struct session *session = job->session;
    struct session_view view = session_view(session);
    struct job_facts facts = {.session_state = session->state,
                              .follows_ordered_job = follows_ordered_job,
                              .needs_task = !reconcile_is_needless(job, &view)};
    enum start start = plan_start(&facts);
    if (start == START_PREEMPT && session->task.maintenance == MAINTENANCE_CHECKPOINT) {
        session->task.context->cancelled = true;
        context_interrupt(session->task.context);
    }
    if (start == START_LATER || start == START_PREEMPT)
        return;

    if (!job->began_us) {
        job->began_us = clock_us();
        session->all->running_jobs++;
    }
    if (start == START_DIRECTLY) {
        job_use_sandbox(job);
        exec_compose(job, &view, &job->err);
        send_or_finish(job);
    } else {
        job_set_state(job, JOB_PREPARING);
        session->task = (struct task){.context = &job->context, .job = job};
        start_task(session, SESSION_PREPARING, prepare_job, on_job_prepared);
    }
}

/* --- Maintenance --- */

static void maintain(void *arg)
{
    struct session *session = arg;
    struct task *task = &session->task;
    LOG_ABOUT(task->context->subject);
    if (maintenance_types[task->maintenance].perform(session, &task->err) ||
        task->context->cancelled)
        task->err.code = ERROR_NONE;
}

/* The backoff grows with the time that a failure took, since jobs may have to wait for a retry. */
static void on_maintained(void *arg)
{
    struct session *session = arg;
    const struct task *task = &session->task;
    int64_t now_ms = clock_ms();
    if (task->packing_slot && *task->packing_slot == task->began_ms)
        *task->packing_slot = 0;
    session->backoff_until_ms = now_ms + MAINTENANCE_PAUSE_MS;
    if (task->err.code && !session->dropped) {
        LOG_ABOUT(task->context->subject);
        log_warning("%s: %s", maintenance_types[task->maintenance].description, task->err.message);
        session->failures = MIN(session->failures + 1, 5);
        session->backoff_until_ms +=
            MAX(MIN_BACKOFF_MS << (session->failures - 1), 4 * (now_ms - task->began_ms));
        session->must_yield = false;
    } else {
        session->failures = 0;
    }
    if (task->found_in_use)
        session->used_ms = now_ms;
    end_task(session);
}

static int64_t *take_packing_slot(struct sessions *all, int64_t now_ms)
{
    for (int64_t *slot = all->packing_since_ms; slot < all->packing_since_ms + PACKING_SLOTS;
         slot++)
        if (!*slot || *slot + MAX_PACKING_SLOT_MS <= now_ms) {
            *slot = now_ms;
            return slot;
        }
    return NULL;
}

const struct profile *session_sandbox_profile(const struct session *session)
{
    if (!session->sandbox)
        return NULL;
    const struct profile *profile = config_profile(session->services->config, session->profile);
    return profile ? profile : session->sandbox->instance->profile;
}

static struct session_facts collect_facts(const struct session *session)
{
    const struct config *config = session->services->config;
    const struct profile *profile = session_sandbox_profile(session);
    bool lingers = session->is_pseudo && !session->was_closed;
    struct session_facts facts = {.now_ms = clock_ms(),
                                  .is_loaded = session->load == LOAD_DONE,
                                  .is_draining = session->services->is_draining,
                                  .must_yield = session->must_yield,
                                  .has_post_commit = session->post_commit,
                                  .record_is_stale = session->record.is_stale,
                                  .has_sandbox = session->sandbox,
                                  .is_connected = sandbox_is_connected(session->sandbox),
                                  .backoff_until_ms = session->backoff_until_ms,
                                  .used_ms = session->used_ms,
                                  .unsaved_ms = session->unsaved_ms,
                                  .expiry_due_ms = session->expiry_due_ms,
                                  .idle_sec = profile ? profile->idle_sec : 0,
                                  .checkpoint_sec = profile ? profile->checkpoint_sec : 0,
                                  .linger_sec = lingers ? (double)config->remember_sec : 0};
    const struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link) {
        facts.ordered_job_has_begun |= job->seq && job->began_us;
        facts.job_is_waiting |= job->seq && job->state == JOB_WAITING;
    }
    return facts;
}

/* Starts the maintenance that is due, or sets the timer for the next. */
static void start_maintenance(struct session *session)
{
    struct session_facts facts = collect_facts(session);
    struct plan plan = plan_maintenance(&facts);
    if (plan.at_ms == PLAN_NEVER)
        return;
    int64_t *slot = NULL;
    if (plan.at_ms > facts.now_ms || (maintenance_types[plan.next].packs &&
                                      !(slot = take_packing_slot(session->all, facts.now_ms)))) {
        watch_after(session->driver,
                    plan.at_ms > facts.now_ms ? plan.at_ms - facts.now_ms : MAINTENANCE_PAUSE_MS);
        return;
    }
    if (plan.next == MAINTENANCE_YIELD)
        session->must_yield = false;
    session->task = (struct task){.context = &session->task.maintenance_context,
                                  .maintenance = plan.next,
                                  .maintenance_context = session_new_context(session),
                                  .began_ms = facts.now_ms,
                                  .packing_slot = slot};
    start_task(session, SESSION_MAINTAINING, maintain, on_maintained);
}

/* --- The session --- */

static void release_sandbox(void *session)
{
    sandbox_release(((struct session *)session)->sandbox);
}

static void session_free(void *arg)
{
    struct session *session = arg;
    session->all->allocated--;
    watch_free(session->driver);
    ledger_trim(&session->ledger, 0);
    json_object *objects[] = {session->skills.active,    session->skills.staged, session->turns,
                              session->pending,          session->post_commit,   session->stored,
                              session->record.checkpoint};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        json_object_put(objects[i]);
    free(session->record.checkpoint_at);
    free(session->last_exit);
    free(session->key);
    free(session->tenant);
    free(session->profile);
    free(session);
}

#define EACH_JOB(job, session)                                                                     \
    for (struct job_run * (job) = TAILQ_FIRST(&(session)->jobs), *next_job;                        \
         (job) && (next_job = TAILQ_NEXT(job, link), true); (job) = next_job)

static void drive(void *arg)
{
    struct session *session = arg;
    if (session->dropped) {
        EACH_JOB (job, session)
            if (job->state == JOB_WAITING)
                remove_job(job);
        if (session->state == SESSION_IDLE && TAILQ_EMPTY(&session->jobs)) {
            set_state(session, SESSION_CLOSING);
            pool_run(session->services->pool, release_sandbox, session_free, session);
        }
        return;
    }
    if (session->state == SESSION_IDLE)
        start_maintenance(session);
    process_requests_send(session);
    bool follows_ordered_job = false;
    EACH_JOB (job, session) {
        bool is_ordered = job->seq;
        if (is_ordered && job->state == JOB_WAITING)
            start_job(job, follows_ordered_job);
        follows_ordered_job |= is_ordered;
    }
}

struct session *sessions_add(struct sessions *sessions, const char *key, int64_t fence)
{
    ASSERT_ON_LOOP();
    struct session *session = mem_alloc(sizeof *session);
    session->all = sessions;
    session->services = sessions->services;
    session->key = mem_strdup(key);
    session->tenant = mem_strndup(key, strcspn(key, ":"));
    session->is_pseudo = strlen(key) == strlen(session->tenant) + 1;
    session->fence = fence;
    session->driver = watch_timer(sessions->services->loop, drive, session);
    session->attended_ms = session->used_ms = clock_ms();
    mounts_reset_staged(&session->skills, NULL);
    ledger_init(&session->ledger, &sessions->ledgers);
    TAILQ_INIT(&session->jobs);
    map_put(&sessions->by_key, session->key, session);
    sessions->allocated++;
    return session;
}

static void assign_process_request(struct session *session, const struct job_assignment *assignment)
{
    struct job_run *fresh = job_run_new(session, assignment);
    struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link)
        if (job->state != JOB_FINISHING && text_equal(job->spec.common.id, fresh->spec.common.id))
            break;
    if (job) {
        job_run_free(fresh);
    } else {
        job = fresh;
        TAILQ_INSERT_TAIL(&session->jobs, job, link);
        process_request_begin(job);
    }
    if (assignment->is_cancelled)
        process_request_cancel(job);
    if (job->err.code)
        session_finish_job(job);
    drive(session);
}

void session_assign(struct session *session, const struct job_assignment *assignment)
{
    ASSERT_ON_LOOP();
    if (!assignment->seq) {
        assign_process_request(session, assignment);
        return;
    }
    if (assignment->seq <= session->last_seq) {
        /* The lost connection may also have lost these two notifications. */
        session_resume_output(session);
        if (assignment->is_cancelled)
            session_cancel(session, assignment->seq);
        return;
    }
    CRASH_POINT("taken");
    EACH_JOB (job, session)
        if (job->seq && !job->began_us) /* Redis has ended it from a ledger, and moved on */
            remove_job(job);
    struct job_run *job = job_run_new(session, assignment);
    TAILQ_INSERT_TAIL(&session->jobs, job, link);
    session->last_seq = job->seq;
    session->must_yield = false;
    drive(session);
}

void session_cancel(struct session *session, int64_t seq)
{
    ASSERT_ON_LOOP();
    EACH_JOB (job, session)
        if (job->seq && job->seq == seq) {
            job->context.cancelled = true;
            interrupt_job(job);
        }
}

void session_resume_output(struct session *session)
{
    ASSERT_ON_LOOP();
    EACH_JOB (job, session)
        if (job->seq && job->state == JOB_RUNNING)
            exec_stream_resume(job);
}

void session_notify(struct session *session, int64_t seq, bool must_yield)
{
    ASSERT_ON_LOOP();
    /* No other job gets the seq of one that has ended, even after a recovery. */
    session->last_seq = MAX(session->last_seq, seq);
    if (must_yield) {
        session->must_yield = true;
        session->backoff_until_ms = 0;
    }
    session_wake(session);
}

void session_drop(struct session *session)
{
    ASSERT_ON_LOOP();
    if (atomic_exchange(&session->dropped, true))
        return;
    map_remove(&session->all->by_key, session->key);
    if (session->task.context)
        context_interrupt(session->task.context);
    /* Runs go on in the guest for the session's next owner, so they are not cancelled. */
    EACH_JOB (job, session) {
        if (job->state == JOB_RUNNING && job->exec->call.channel)
            channel_disconnect(job->exec->call.channel, "the session has moved");
        else if (job->state == JOB_RUNNING)
            exec_stream_pump(job);
    }
    session_wake(session);
}
