#include "worker/session/lifecycle.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/fault.h"
#include "worker/sandbox/transfer.h"
#include "worker/sandbox/warm_pool.h"
#include "worker/session/attachment_expiry.h"
#include "worker/session/reconcile.h"
#include "worker/session/record.h"
#include "worker/session/redis_fields.h"
#include "worker/snapshot/checkpoint.h"

#define MAX_TIDY_TRIES 3

/* A command that may be running must be reached to be cancelled. */
static bool still_wanted(const void *arg, struct error *err)
{
    const struct work *work = arg;
    return (*work->sent_to && !work->session->dropped) || work_may_continue(work, err);
}

static struct holder holder_of(const struct work *work)
{
    struct session *session = work->session;
    return (struct holder){session->tenant, session->fence, still_wanted, work,
                           session_wake,    session};
}

/* A loss that no result has told of yet outweighs a later sandbox that lost nothing. */
static void note_new_sandbox(struct session *session, const char *state)
{
    bool is_loss = text_in(js_str_or(session->news, "sandbox_state", ""),
                           (const char *[]){"reset", "rolled_back", NULL});
    if (is_loss && text_equal(state, "restored"))
        return;
    js_set_str(session->news, "sandbox_state", state);
    js_remove(session->news, "checkpoint_at");
    if (text_equal(state, "rolled_back"))
        js_set_str(session->news, "checkpoint_at", session->record.checkpoint_at);
}

bool upkeep_discard(struct work *work, struct error *err)
{
    struct session *session = work->session;
    struct sandbox *sandbox = STEAL(session->sandbox);
    if (!sandbox)
        return true;
    if (sandbox->is_ready)
        session->workspace = session->unsaved_ms ? WORKSPACE_LIVE : WORKSPACE_SAVED;
    session->expiry_due_ms = 0;
    js_cleanup(&session->tidying);
    js_cleanup(&session->staged);
    session->staged = json_object_new_object();
    converge_note_change(session);

    bool is_retired = fields_store(work, err);
    CRASH_POINT("retired");
    if (is_retired)
        sandbox_destroy(sandbox);
    else /* it may be another worker's by now */
        sandbox_release(sandbox);
    return is_retired;
}

static void note_fate(struct session *session, const struct exit_info *exit_info)
{
    session->fate = mem_resize(session->fate, sizeof *exit_info);
    *session->fate = *exit_info;
    session->fate->ran_out_of_memory &= !session->sandbox->has_starved;
    session->sandbox->has_starved = false;
}

/* Its runtime has started it again, with the same files. */
static void note_restart(struct work *work, const struct exit_info *exit_info)
{
    struct session *session = work->session;
    struct error ignored;
    log_warning("sandbox %s was restarted: %s", session->sandbox->name, exit_info->why);
    note_fate(session, exit_info);
    note_new_sandbox(session, "restored");
    if (!fields_store(work, &ignored)) /* the next owner could not tell what this guest has run */
        session->sandbox->is_broken = true;
}

bool upkeep_mend(struct work *work)
{
    struct session *session = work->session;
    struct sandbox *sandbox = session->sandbox;
    if (!sandbox || sandbox_is_up(sandbox))
        return sandbox;

    char life[LIFE_SIZE];
    snprintf(life, sizeof life, "%s", sandbox->life);
    struct holder holder = holder_of(work);
    struct exit_info exit_info = {0};
    struct error err;
    if (sandbox->is_broken) {
        error_set(&err, ERROR_SYSTEM, "%s", channel_trouble(sandbox->channel));
    } else if (sandbox_attach(sandbox, &holder, work->worker->config->grace_sec, &exit_info,
                              &err)) {
        if (!text_equal(life, sandbox->life))
            note_restart(work, &exit_info);
        return true;
    }
    if (err.code == ERROR_CANCELLED)
        return true;

    log_warning("sandbox %s is gone: %s", sandbox->name, err.message);
    snprintf(exit_info.why, sizeof exit_info.why, "%.1000s", err.message);
    note_fate(session, &exit_info);
    session->record.is_due = true;
    upkeep_discard(work, &err);
    return false;
}

static const char *state_of_next(const struct session *session)
{
    const json_object *checkpoint = session->record.checkpoint;
    if (session->workspace == WORKSPACE_NONE)
        return "created";
    if (!checkpoint)
        return "reset";
    return session->workspace == WORKSPACE_SAVED && !js_get(checkpoint, "left_out") ? "restored"
                                                                                    : "rolled_back";
}

/* A sandbox is recorded before it exists, so that no sweep takes it for nobody's, and again once it
 * holds the workspace, which is when another worker may adopt it. */
static bool create(struct work *work, struct backend_instance *instance, struct error *err)
{
    struct session *session = work->session;
    bool is_first = session->workspace == WORKSPACE_NONE;
    if (!is_first && !record_know(work, err))
        return false;
    bool restores = !is_first && session->record.checkpoint;
    struct holder holder = holder_of(work);
    struct sandbox *sandbox = session->sandbox =
        spares_take(work->worker->spares, instance, &holder);
    bool is_warm = sandbox;
    if (!is_warm)
        sandbox = session->sandbox = sandbox_new(work->worker, instance);
    sandbox->is_new = !restores;
    sandbox->is_vetted = true;

    bool is_recorded_at_once =
        is_warm && !restores && !config_quota(work->worker->config, session->tenant).max_sandboxes;
    if (!is_recorded_at_once && !fields_store(work, err)) {
        session->sandbox = NULL;
        if (is_warm && err->code == ERROR_QUOTA_EXCEEDED)
            spares_give_back(work->worker->spares, sandbox);
        else
            sandbox_release(sandbox);
        return false;
    }
    CRASH_POINT("recorded");
    bool has_started = is_warm || sandbox_start(sandbox, &holder, err);
    if (!has_started || (restores && !checkpoint_restore(work, err))) {
        struct error ignored;
        work->start_failed = err->code == ERROR_SANDBOX_FAILED || err->code == ERROR_DISK_FULL;
        upkeep_discard(work, &ignored);
        if (!is_first && err->code == ERROR_SANDBOX_FAILED)
            error_prefix(
                err, "the session keeps its workspace, and its profile until a job names another");
        return false;
    }

    note_new_sandbox(session, state_of_next(session));
    if (restores)
        expiry_schedule_now(session);
    sandbox->is_ready = true;
    session->workspace = WORKSPACE_LIVE;
    session->record.is_due |= !is_first; /* it may say that the checkpoint is all there is */
    work_use_sandbox(work);
    if (!fields_store(work, err))
        return false;
    CRASH_POINT("ready");
    return true;
}

/* Under one name, only a newer spec replaces a sandbox, so that workers with different configs do
 * not make it anew each time that it passes between them. */
static bool is_outdated(const struct sandbox *sandbox, const struct profile *profile)
{
    if (!text_equal(sandbox->profile, profile->name))
        return true;
    return !text_equal(sandbox->signature.text, spec_signature(profile).text) &&
           spec_revision(sandbox->worker, profile) > sandbox->revision;
}

bool upkeep_ensure(struct work *work, struct error *err)
{
    struct session *session = work->session;
    struct backend_instance *instance =
        instances_of_profile(&work->worker->instances, session->profile);
    if (upkeep_mend(work) && !session->sandbox->is_vetted) {
        session->sandbox->is_vetted = !is_outdated(session->sandbox, instance->profile);
        if (!session->sandbox->is_vetted && !checkpoint_hibernate(work, err))
            return error_prefix(err, "the sandbox must be made anew, as its profile has changed");
    }
    if (!work_may_continue(work, err))
        return false;
    if (!session->sandbox)
        return create(work, instance, err);
    work_use_sandbox(work);
    return true;
}

void upkeep_tidy(struct work *work)
{
    struct session *session = work->session;
    struct error err = {0};
    for (int tries = 0; tries < MAX_TIDY_TRIES && session->tidying && upkeep_mend(work); tries++) {
        AUTO_JS json_object *reply = guest_ask(work, session->tidying, &err);
        if (reply)
            js_cleanup(&session->tidying);
        else if (err.code == ERROR_CANCELLED) /* a chore or the next owner does it */
            return;
    }
    if (session->tidying) {
        log_warning("emptying an outbox: %s", err.message);
        AUTO_BUF struct buf cause = {0};
        utf8_scrub(&cause, bytes_of(err.message));
        session_add_notice(session,
                           "collected files could not be removed from outbox/%s, so the next "
                           "collect may return them again: %s",
                           js_str_or(session->tidying, "turn", ""), buf_text(&cause));
        js_cleanup(&session->tidying);
    }
    session->dirty = true;
}
