/* Brings a session and its sandbox to the state that a job needs. */
#include "lib/util/clock.h"
#include "proto/job.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"
#include "worker/skills/entry.h"

#define MAX_DISCONNECTS 3
#define MAX_DEFERRED_TURNS 64
#define MAX_DIRECT_BYTES (64 * KIB)
#define MAX_DIRECT_COMPARISONS 1000000

struct session_info session_info(const struct session *session)
{
    struct session_info info = {
        .profile = session->profile,
        .choices = &session->choices,
        .has_workspace = session->workspace != WORKSPACE_NONE,
        .has_lost_changes = !session->sandbox && session->workspace == WORKSPACE_LIVE,
        .sandbox = session->sandbox,
        .skills = &session->skills,
        .processes_lost = js_get(session->pending, "processes_lost"),
    };
    int64_t checkpoint_ms = session->storage.checkpoint_ms;
    if (checkpoint_ms)
        timestamp_format(info.checkpoint_at, checkpoint_ms);
    return info;
}

void session_set_skill(struct session *session, const char *skill, json_object *entry)
{
    mounts_set_active(&session->skills, skill, entry);
    if (!session->sandbox && session->workspace != WORKSPACE_NONE)
        session->storage.record.is_stale = true;
    session->task.job->changed_state = true;
    session->is_dirty = true;
}

void session_invalidate_skill(struct session *session, const char *skill)
{
    mounts_invalidate(&session->skills, skill);
    session->is_dirty = true;
}

void session_defer_turn(struct session *session, const char *turn)
{
    if (js_len(session->turns) >= MAX_DEFERRED_TURNS)
        json_object_array_del_idx(session->turns, 0, 1);
    if (!js_contains(session->turns, turn))
        js_push_str(session->turns, turn);
    session->is_dirty = true;
}

/* A skill that was deleted is lost to its sessions, even if its name has been registered since. */
static bool may_stay_active(const struct job_run *job, const char *skill, const json_object *entry)
{
    const json_object *latest = catalog_entry(job->catalog, skill);
    return job_sees_skill(job, skill) && latest &&
           skill_entry_read(latest).born == skill_entry_read(entry).born;
}

bool reconcile_keeps_skill(struct job_run *job, const char *skill, const json_object *entry)
{
    bool stays = may_stay_active(job, skill, entry);
    if (!stays)
        js_push_str(js_array(job->outcome, "deactivated"), skill);
    return stays;
}

/* Such a job leaves the session its profile and its sandbox. */
static bool only_asks(const struct job_run *job)
{
    return job_is_kind(job, JOB_session_status) || job_is_kind(job, JOB_session_metrics) ||
           job_is_kind(job, JOB_cancel);
}

static bool names_other_profile(const struct job_run *job, const char *profile)
{
    return job->spec.common.profile && !text_equal(job->spec.common.profile, profile);
}

bool reconcile_is_needless(struct job_run *job, const struct session_view *view)
{
    struct session *session = job->session;
    if (!job->handler->compose || !sandbox_is_connected(view->sandbox))
        return false;
    if (*job->sent_to)
        return exec_may_rejoin(job) && text_equal(job->sent_to, view->sandbox->guest_id);
    if (job->spec.common.profiles &&
        !(view->profile && js_contains(job->spec.common.profiles, view->profile->name)))
        return false;
    if (job_is_request(job))
        return true;
    if (job->exec || !view->is_reconciled || names_other_profile(job, view->profile->name))
        return false;
    if (!job->catalog)
        job->catalog =
            catalog_cached(&session->all->catalogs, session->tenant, job->catalog_revision);
    if (!job->catalog)
        return false;
    JS_EACH (skill, view->active)
        if (!may_stay_active(job, skill.key, skill.value))
            return false;
    /* Rewriting the aliases of a larger job would hold up the loop. */
    return job->size <= MAX_DIRECT_BYTES &&
           job->size * js_len(job->catalog->aliases) <= MAX_DIRECT_COMPARISONS;
}

bool reconcile_may_end_sandbox(const struct job_run *job, const struct session_view *view)
{
    if (job_is_request(job) || (only_asks(job) && view->is_loaded && view->profile))
        return false;
    return !view->is_loaded || (job->spec.type && job->spec.type->class == JOB_EXCLUSIVE) ||
           job_chooses_spec(job) || view->is_outdated || !view->profile ||
           names_other_profile(job, view->profile->name);
}

/* A `status` and a `cancel` are exempt, as Redis answers most of them. */
static bool check_profiles(const struct job_run *job, struct error *err)
{
    return job_may_use_profile(job, job->spec.common.profile, "the job", err) &&
           (job_is_kind(job, JOB_session_status) || job_is_kind(job, JOB_cancel) ||
            job_may_use_profile(job, job->session->profile, "the session", err));
}

static const char *default_profile(const struct job_run *job)
{
    const json_object *allowed = job->spec.common.profiles;
    return !allowed || js_contains(allowed, DEFAULT_PROFILE) ? DEFAULT_PROFILE
                                                             : js_str_at(allowed, 0);
}

/* It is ELSEWHERE if this worker does not serve the profile. */
static bool choose_profile(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    if (!session->profile || (names_other_profile(job, session->profile) && !only_asks(job))) {
        const char *named = job->spec.common.profile;
        mem_set(&session->profile, named ? named : default_profile(job));
        session->is_dirty = true;
        if (session->workspace != WORKSPACE_NONE) {
            session->storage.record.is_stale = true;
            job->changed_state = true;
        }
    }
    const struct profile *profile = config_profile(job->config, session->profile);
    if (profile)
        session->retain_ms = (int64_t)(profile->retain_sec * 1000);
    return profile || job->handler->needs_no_profile ||
           error_set(err, ERROR_ELSEWHERE, "this worker does not serve profile %s",
                     session->profile);
}

/* Loads the tenant's catalog, and deactivates what the job may not see. */
static bool reconcile_skills(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    if (!job->catalog)
        job->catalog =
            catalog_get(&session->all->catalogs, session->tenant, job->catalog_revision, err);
    if (!job->catalog)
        return false;
    JS_EACH (skill, session->skills.active)
        if (!reconcile_keeps_skill(job, skill.key, skill.value))
            session_set_skill(session, skill.key, NULL);
    return true;
}

/* Each is a put of no files. */
static bool create_deferred_turns(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    while (js_len(session->turns)) {
        struct put_request request = {
            .turn = js_str_at(session->turns, 0), .run = job->name, .append = true};
        AUTO_TRANSFER struct transfer transfer = {&job->context, session->sandbox};
        AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(transfer_sink(&transfer));
        struct tar_totals sent;
        session_schedule_expiry(session);
        if (!transfer_open(&transfer, GUEST_REQUEST_FROM(put, &request), err) ||
            !tar_writer_finish(writer, &sent, err) || !transfer_finish(&transfer, &sent, err))
            return false;
        json_object_array_del_idx(session->turns, 0, 1);
        session->is_dirty = true;
    }
    return true;
}

struct sandbox *session_prepare_sandbox(struct session *session, struct error *err)
{
    struct job_run *job = session->task.job;
    int64_t began_us = clock_us();
    bool is_ready = lifecycle_ensure(session, err) && create_deferred_turns(job, err);
    if (is_ready && session->post_commit) /* a restored snapshot has brought it along */
        lifecycle_post_commit(session);
    is_ready = is_ready && (session->sandbox || lifecycle_ensure(session, err));
    if (is_ready && expiry_is_due(session))
        expiry_run(session);
    if (is_ready && !mounts_are_in_sync(&session->skills)) {
        struct staging staging = {&job->context, session->sandbox, &session->skills, job->outcome};
        is_ready = staging_sync(&staging, err);
        job->staged_bytes += staging.sent_bytes;
        session->is_dirty = true;
    }
    if (session->sandbox)
        session->sandbox->is_pristine = false;
    if (is_ready)
        session_refresh_view(session, true);
    job->staged_us += clock_us() - began_us;
    return is_ready ? session->sandbox : NULL;
}

bool session_sync_sandbox(struct session *session, struct error *err)
{
    return !lifecycle_reattach(session) || session_prepare_sandbox(session, err);
}

/* A run that a guest may have started is seen to its end before anything else is looked at. */
static bool try_job(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    int64_t began_us = clock_us();
    bool is_loaded = fields_load(session, err);
    job->staged_us += clock_us() - began_us;
    if (!is_loaded && !(*job->sent_to && session->load == LOAD_FIELDS_READ))
        return false;
    if (job->was_answered)
        return true;
    if (*job->sent_to && !exec_recover(job, err))
        return false;
    if (*job->sent_to)
        return true;

    if (!fields_load(session, err) || !context_may_continue(&job->context, err) ||
        !check_profiles(job, err))
        return false;
    if (job_is_request(job))
        return lifetime_check_exists(job, err) && lifetime_check_unpaused(session, err) &&
               exec_prepare_request(job, err);
    if (job_is_for_old_deadline(job))
        return true;
    if (!lifetime_end_if_overdue(job, err) || !lifetime_check_exists(job, err))
        return false;
    if (!session->is_pseudo && !choose_profile(job, err))
        return false;
    bool is_done =
        reconcile_skills(job, err) &&
        (job->handler->perform ? job->handler->perform(job, err) : exec_prepare(job, err));
    return is_done || (session->task.start_failed && handover_retry_elsewhere(session, err));
}

/* A disconnect leaves the sandbox as it was or one step further, so every step can be retried. */
bool reconcile_job(struct job_run *job, struct error *err)
{
    for (int tries = 1; !try_job(job, err); tries++) {
        if (err->code == ERROR_ELSEWHERE) {
            /* The next worker's result must report the skills that this one has deactivated. */
            js_copy_member(job->session->pending, job->outcome, "deactivated");
            return handover_leave(job->session, err);
        }
        if (err->code != ERROR_CHANNEL_LOST || tries == MAX_DISCONNECTS)
            return false;
    }
    return true;
}
