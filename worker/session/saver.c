/* Decides when a session is saved, and passes its log between the saver and the task. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "worker/session/private.h"
#include "worker/snapshot/repo.h"

#define MIN_BACKOFF_MS 500
#define MAX_BACKOFF_DOUBLINGS 4
#define SLOW_FAILURE_MS 1000

const struct profile *saver_profile(const struct session *session)
{
    struct session_view view = session_view(session);
    if (view.profile)
        return view.profile;
    return view.sandbox ? view.sandbox->instance->profile : session->services->config->profiles;
}

static struct save *begin(struct session *session, struct context *task_context)
{
    struct saver *saver = &session->saver;
    struct save *save = saver->current = mem_alloc(sizeof *save);
    save->session = session;
    save->kind = task_context ? SAVE_BY_TASK : SAVE_FILES;
    save->own_context = session_new_context(session);
    save->context = task_context ? task_context : &save->own_context;
    save->context->progress_ms = save->began_ms = clock_ms();
    save->repo = context_repo(save->context);
    save->profile = saver_profile(session);
    save->number = ++saver->saves;
    save->job = mem_strdup(saver->unsaved_job);
    save->must_commit = saver->must_commit;
    save->may_replace = saver->is_known && !saver->must_keep_head;
    save->earlier_rows = ledger_write_unlogged(&session->ledger, saver->ledger_mark);
    save->ledger_mark = session->ledger.added;
    save->change_count = session->change_count;
    save->unsaved_results = saver->unsaved_results;
    save->own_rows = json_object_new_array();
    jobs_join_save(save);
    return save;
}

static void note_head(struct saver *saver, struct save *save)
{
    const struct storage *storage = &save->session->storage;
    const struct snapshot *head = &storage->log.head;
    struct snapshot_id id = snapshot_id_of(head->entry);
    if (!text_equal(id.text, saver->id.text))
        saver->must_keep_head = !save->has_committed || head->header.job;
    saver->must_keep_head |= save->must_keep_head;
    saver->may_lack_results &= !save->is_complete;
    saver->is_known = storage->is_log_open && !snapshot_log_is_damaged(&storage->log) &&
                      !saver->may_lack_results && save_head_has_spec(save);
    saver->previous_expires_ms =
        head->header.previous ? head->header.previous_expires_ms : INT64_MAX;
    saver->id = id;
    saver->previous_id =
        snapshot_id_of((struct pack_id){head->entry.log, (uint32_t)head->header.previous});
    snprintf(saver->capture, sizeof saver->capture, "%s",
             *storage->same_as ? storage->same_as : snapshot_capture(head));
    mem_set(&saver->left_out,
            js_len(head->header.left_out) ? js_str_at(head->header.left_out, 0) : NULL);
}

static void note_complete(struct session *session, const struct save *save)
{
    struct saver *saver = &session->saver;
    saver->unsaved_results -= save->unsaved_results;
    if (!saver->unsaved_results) {
        mem_set(&saver->unsaved_job, NULL);
        saver->must_commit = false;
        saver->due_ms = 0;
    }
    bool is_alone = save->kind == SAVE_BY_TASK || session->state == SESSION_IDLE;
    bool is_all = is_alone && !save->has_writers && save->change_count == session->change_count &&
                  !jobs_may_write(session, session->task.job);
    session->unsaved_ms = is_all ? 0 : save->began_ms;
    mem_set(&saver->failure, NULL);
}

/* The backoff grows with the time that a failure took, as a pause may have been part of it. */
static void note_failure(struct session *session, const struct save *save)
{
    struct saver *saver = &session->saver;
    int64_t took_ms = clock_ms() - save->began_ms;
    LOG_ABOUT(save->context->subject);
    log_warning("%s it: %s", save->kind == SAVE_RECORD ? "recording" : "saving", save->err.message);
    int64_t backoff_ms = MIN_BACKOFF_MS << saver->failures;
    saver->failures = MIN(saver->failures + 1, MAX_BACKOFF_DOUBLINGS);
    bool is_outage = save->err.code == ERROR_STORE_FAILED;
    saver->backoff_until_ms = clock_ms() + MAX(backoff_ms, is_outage ? 0 : 4 * took_ms);
    if (is_outage && took_ms >= SLOW_FAILURE_MS)
        session->all->outage_ms = clock_ms();
    if (save->kind == SAVE_FILES) {
        mem_set(&saver->failure, save->err.message);
        metrics_count_checkpoint(session->all->metrics, false);
    }
}

static void end(struct session *session)
{
    struct saver *saver = &session->saver;
    struct save *save = STEAL(saver->current);
    note_head(saver, save);
    if (save->has_logged_jobs)
        saver->ledger_mark = save->ledger_mark;
    if (save->may_have_saved_files)
        saver->commits++;
    if (save->has_committed) {
        session->all->outage_ms = 0;
        metrics_count_checkpoint(session->all->metrics, true);
    }
    saver->has_new_fields |= save->has_committed || save->kind == SAVE_RECORD;
    if (save->is_complete)
        note_complete(session, save);
    if (!save->err.code)
        saver->backoff_until_ms = saver->failures = 0;
    else if (save->err.code != ERROR_CANCELLED && save->err.code != ERROR_CHANNEL_LOST)
        note_failure(session, save);
    jobs_leave_save(save);

    json_object *objects[] = {save->fields, save->earlier_rows, save->own_rows, save->running_rows,
                              save->post_commit};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        json_object_put(objects[i]);
    free(save->job);
    free(save);
    session_wake(session);
}

static void run(void *arg)
{
    struct save *save = arg;
    LOG_ABOUT(save->context->subject);
    struct storage *storage = &save->session->storage;
    bool is_done = save->kind == SAVE_FILES
                       ? save_changes(save, save->sandbox, &save->err)
                       : save_prepare(save, &save->err) && record_save(save, &save->err);
    if (is_done)
        save->err.code = ERROR_NONE;
    else if (save->kind == SAVE_RECORD)
        storage->record.is_stale = true;
}

static void on_done(void *arg)
{
    struct session *session = ((struct save *)arg)->session;
    struct saver *saver = &session->saver;
    end(session);
    if (!saver->waiter)
        return;
    session->task.context->interrupt = NULL;
    if (saver->wanted)
        *STEAL(saver->wanted) = begin(session, session->task.context);
    waiter_wake(STEAL(saver->waiter));
}

static void start(struct session *session, const struct session_view *view, bool is_for_record)
{
    struct save *save = begin(session, NULL);
    save->sandbox = view->sandbox;
    save->fields = session->state == SESSION_IDLE ? fields_of(session) : js_copy(view->fields);
    if (is_for_record) {
        save->kind = SAVE_RECORD;
        session->storage.record.is_stale = false;
    }
    pool_run(session->services->pool, run, on_done, save);
}

static bool record_expires_early(const struct session *session)
{
    int64_t expires_ms = session->storage.record.expires_ms;
    int64_t used_at_ms = clock_wall_ms() - (clock_ms() - session->used_ms);
    return session->state == SESSION_IDLE && expires_ms &&
           expires_ms < record_limit_expiry(session->services->config,
                                            lifetime_closes_ms(&session->choices.lifetime),
                                            used_at_ms + lifetime_retain_ms(session));
}

static struct save_facts collect_facts(const struct session *session,
                                       const struct session_view *view)
{
    const struct saver *saver = &session->saver;
    struct save_facts facts = {.is_connected = sandbox_is_connected(view->sandbox),
                               .has_sandbox = view->sandbox,
                               .has_task = session->state != SESSION_IDLE,
                               .task_is_exclusive = session->task.is_exclusive,
                               .record_is_stale = session->storage.record.is_stale ||
                                                  record_expires_early(session),
                               .backoff_until_ms = saver->backoff_until_ms,
                               .due_ms = saver->due_ms,
                               .unsaved_ms = session->unsaved_ms,
                               .checkpoint_sec = saver_profile(session)->checkpoint_sec};
    const struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link)
        facts.job_waits |= job_awaits_save(job);
    return facts;
}

void saver_answer_jobs(struct session *session)
{
    struct saver *saver = &session->saver;
    if (session->dropped)
        return;
    bool sends_fields = saver->has_new_fields && session->state == SESSION_IDLE;
    if (sends_fields)
        session->is_dirty = true; /* a job that finishes now takes them along */
    jobs_answer_saved(session);
    if (sends_fields) {
        saver->has_new_fields = false;
        fields_send(session);
    }
}

void saver_drive(struct session *session)
{
    struct saver *saver = &session->saver;
    if (session->dropped)
        return;
    int64_t wake_ms = PLAN_NEVER;
    struct session_view view = session_view(session);
    if (!saver->current && view.is_loaded) {
        struct save_facts facts = collect_facts(session, &view);
        struct save_plan plan = plan_save(&facts);
        if (plan.at_ms <= clock_ms())
            start(session, &view, plan.is_for_record);
        else
            wake_ms = plan.at_ms;
    }
    int64_t deadline_ms = jobs_check_progress(session);
    wake_ms = MIN(wake_ms, deadline_ms);
    if (wake_ms == PLAN_NEVER)
        watch_stop(saver->timer);
    else
        watch_after(saver->timer, MAX(wake_ms - clock_ms(), 1));
}

void saver_cancel(struct session *session, struct waiter *waiter)
{
    struct save *save = session->saver.current;
    if (save && save->kind != SAVE_BY_TASK) {
        save->context->cancelled = true;
        context_interrupt(save->context);
        if (waiter)
            session->saver.waiter = waiter;
    } else if (waiter) {
        waiter_wake(waiter);
    }
}

static void interrupt_wait(void *session)
{
    saver_cancel(session, NULL);
}

struct hold {
    struct session *session;
    struct save *save;
};

static void hold_on_loop(void *arg, struct waiter *waiter)
{
    struct hold *hold = arg;
    struct session *session = hold->session;
    struct saver *saver = &session->saver;
    if (!saver->current) {
        hold->save = begin(session, session->task.context);
        waiter_wake(waiter);
        return;
    }
    assert(saver->current->kind != SAVE_BY_TASK);
    saver->waiter = waiter;
    saver->wanted = &hold->save;
    session->task.context->interrupt = interrupt_wait;
    session->task.context->interrupt_arg = session;
    if (session->task.context->cancelled)
        saver_cancel(session, NULL);
}

struct save *saver_hold(struct session *session)
{
    struct hold hold = {session};
    loop_await(session->services->loop, hold_on_loop, &hold);
    return hold.save;
}

static void release_on_loop(void *session, struct waiter *waiter)
{
    end(session);
    waiter_wake(waiter);
}

void saver_release(struct save **save)
{
    struct session *session = (*save)->session;
    loop_await(session->services->loop, release_on_loop, session);
    *save = NULL;
}

static void update_running_on_loop(void *save, struct waiter *waiter)
{
    jobs_list_running(save);
    waiter_wake(waiter);
}

void saver_update_running(struct save *save)
{
    if (save->session->change_count != save->change_count)
        loop_await(save->session->services->loop, update_running_on_loop, save);
}

static void add_task_job_on_loop(void *arg, struct waiter *waiter)
{
    struct save *save = arg;
    json_object_array_add(save->own_rows, job_ledger_row(save->session->task.job));
    waiter_wake(waiter);
}

void saver_add_task_job(struct save *save)
{
    mem_set(&save->job, save->session->task.job->spec.common.id);
    loop_await(save->session->services->loop, add_task_job_on_loop, save);
}

void saver_free(struct session *session)
{
    watch_free(session->saver.timer);
    free(session->saver.left_out);
    free(session->saver.unsaved_job);
    free(session->saver.failure);
    snapshot_log_free(&session->storage.log);
    json_object_put(session->storage.record.checkpoint);
}
