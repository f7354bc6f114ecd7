/* Gets a session out of a sandbox that is about to be killed: by its runtime, as when a node is
 * drained, or with the container of a worker that is stopping.
 *
 * Running jobs have until a deadline, and are then cancelled. Once the sandbox is marked as
 * evicted, no new job starts in it, and the session hibernates as soon as those have ended. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

#define NEXT_READ_MS 5000 /* for a client that follows a process to ask for more */

struct grace_query {
    struct sessions *sessions;
    struct backend_instance *instance;
    char *session_key;
    char *sandbox;
    int64_t signal_ms;
    int64_t grace_ms;
};

static void query_grace(void *arg)
{
    struct grace_query *query = arg;
    query->grace_ms =
        query->instance->backend->evictions->grace_ms(query->instance, query->sandbox);
    log_info("sandbox %s is being evicted, with a grace period of %lld s", query->sandbox,
             (long long)query->grace_ms / 1000);
}

static void on_grace(void *arg)
{
    struct grace_query *query = arg;
    struct session *session = map_get(&query->sessions->by_key, query->session_key);
    if (session && text_equal(session->eviction.sandbox, query->sandbox)) {
        session->eviction.deadline_ms = plan_eviction_deadline(query->signal_ms, query->grace_ms);
        session_wake(session);
    }
    query->sessions->allocated--;
    free(query->session_key);
    free(query->sandbox);
    free(query);
}

static void start_grace_query(struct session *session, const struct sandbox *sandbox)
{
    struct grace_query *query = mem_alloc(sizeof *query);
    *query = (struct grace_query){.sessions = session->all,
                                  .instance = sandbox->instance,
                                  .session_key = mem_strdup(session->key),
                                  .sandbox = mem_strdup(sandbox->name),
                                  .signal_ms = sandbox_eviction_ms(sandbox)};
    snprintf(session->eviction.sandbox, sizeof session->eviction.sandbox, "%s", sandbox->name);
    session->eviction.deadline_ms = PLAN_NEVER;
    session->all->allocated++; /* so that a stopping worker waits for it */
    pool_run(session->services->pool, query_grace, on_grace, query);
}

static bool follows_process(const struct job_run *job)
{
    return job_is_kind(job, JOB_process_start) || job_is_kind(job, JOB_process_read);
}

void eviction_note_result(const struct job_run *job)
{
    struct eviction *eviction = &job->session->eviction;
    const char *name = follows_process(job) ? js_str(job->outcome, "name") : NULL;
    if (name && (js_bool(job->outcome, "running") || js_bool(job->outcome, "truncated"))) {
        snprintf(eviction->followed, sizeof eviction->followed, "%s", name);
        eviction->followed_until_ms = clock_ms() + NEXT_READ_MS;
    } else if (name && text_equal(name, eviction->followed)) {
        eviction->followed_until_ms = 0;
    }
}

/* Only the earlier owner knew whether a client follows one of the session's processes. */
void eviction_note_adoption(struct session *session)
{
    if (session->last_pid)
        session->eviction.followed_until_ms = clock_ms() + NEXT_READ_MS;
}

/* A named process whose output a client keeps reading is that client's command, as with E2B's SDKs.
 * Other jobs may depend on it, so they go on in its sandbox. */
static int64_t followed_until_ms(const struct session *session)
{
    const struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link)
        if (follows_process(job) && job->began_us && job->state != JOB_FINISHING &&
            (job_is_request(job) || *job->sent_to))
            return PLAN_NEVER;
    return session->eviction.followed_until_ms;
}

static bool ends_with_worker(const struct session *session, const struct sandbox *sandbox)
{
    return session->services->is_draining &&
           services_exit_ends_sandboxes(session->services, sandbox->instance);
}

bool eviction_delays_drain(const struct session *session)
{
    return session->sandbox && ends_with_worker(session, session->sandbox) &&
           clock_ms() < followed_until_ms(session);
}

bool eviction_has_stopped(const struct job_run *job)
{
    return *job->evicted_from && text_equal(job->evicted_from, job->sent_to);
}

/* Returns whether none is left in the guest. */
static bool stop_runs(struct session *session)
{
    bool are_over = true;
    EACH_JOB (job, session) {
        if (job_is_request(job) || !*job->sent_to || job->state == JOB_FINISHING)
            continue;
        are_over = false;
        if (job->state == JOB_SAVING || eviction_has_stopped(job))
            continue;
        snprintf(job->evicted_from, sizeof job->evicted_from, "%s", job->sent_to);
        if (job->state == JOB_RUNNING)
            exec_interrupt(job);
    }
    return are_over;
}

/* Such as an upload, or the build of a skill's environment. After a disconnect the task starts
 * over, and then finds the mark. */
static void restart_task(struct session *session, struct sandbox *sandbox)
{
    if (!session->task.job || sandbox->is_evicted || session->saver.current)
        return;
    session->task.is_exclusive = true;
    sandbox->is_evicted = true;
    if (sandbox_is_connected(sandbox))
        channel_disconnect(sandbox->channel, "the sandbox is being evicted");
}

static void wake_at(struct session *session, int64_t at_ms)
{
    struct eviction *eviction = &session->eviction;
    if (at_ms == PLAN_NEVER)
        return;
    if (!eviction->timer)
        eviction->timer = watch_timer(session->services->loop, session_wake, session);
    watch_after(eviction->timer, MAX(at_ms - clock_ms(), 0) + 1);
}

void eviction_drive(struct session *session)
{
    struct sandbox *sandbox =
        session->state == SESSION_IDLE ? session->sandbox : session->view.sandbox;
    if (!sandbox || session->dropped)
        return;
    bool is_by_runtime = sandbox_eviction_ms(sandbox);
    if (!is_by_runtime && !ends_with_worker(session, sandbox))
        return;
    if (is_by_runtime && !text_equal(session->eviction.sandbox, sandbox->name))
        start_grace_query(session, sandbox);
    int64_t deadline_ms =
        is_by_runtime ? session->eviction.deadline_ms : session->services->drain_ends_ms;
    int64_t followed_ms = MIN(deadline_ms, followed_until_ms(session));

    /* A task relies on the mark as it found it. A draining worker gives its sessions up anyway. */
    int64_t now_ms = clock_ms();
    if (now_ms >= (is_by_runtime ? followed_ms : deadline_ms) && session->state == SESSION_IDLE)
        sandbox->is_evicted = true;
    if (now_ms < deadline_ms)
        wake_at(session, now_ms < followed_ms ? followed_ms : deadline_ms);
    else if (stop_runs(session))
        restart_task(session, sandbox);
}

bool eviction_repeats_job(struct job_run *job)
{
    if (job->err.code != ERROR_CANCELLED || job->context.cancelled || !eviction_has_stopped(job))
        return false;
    if (!job_spec_is_repeatable(&job->spec) || job->lost_runs + 1 >= MAX_RUNS) {
        error_set(
            &job->err, ERROR_CANCELLED,
            "the job was stopped before it had finished, as its sandbox is being evicted from "
            "its host. The files that it wrote are kept, and the next job gets a new sandbox");
        return false;
    }
    job->err.code = ERROR_NONE;
    job->lost_runs++;
    *job->sent_to = '\0';
    job_start_over(job);
    return true;
}

bool eviction_leave_sandbox(struct session *session, struct error *err)
{
    if (!session->sandbox || !session->sandbox->is_evicted)
        return true;
    bool is_stopping = services_exit_ends_sandboxes(session->services, session->sandbox->instance);
    pending_add_notice(session,
                       "the sandbox was evicted from its host, and replaced: its files are "
                       "kept, but its processes have ended");
    if (!session_hibernate(session, err))
        return error_prefix(err, "the sandbox is being evicted from its host");
    return !is_stopping || error_set(err, ERROR_ELSEWHERE, "this worker is stopping");
}
