/* What jobs and maintenance do with a session's log: checkpointing, hibernating, naming, restoring,
 * purging and closing. */
#include "lib/util/clock.h"
#include "worker/session/private.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/checkpoint.h"
#include "worker/snapshot/gc/gc.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/quota.h"
#include "worker/snapshot/restore.h"

#define MAX_DISCONNECTS 3
#define MIN_LEDGER_SEC 86400 /* for Kafka to be done with a closed session's jobs */

static bool halt(struct session *session, struct error *err)
{
    AUTO_JS json_object *reply =
        guest_call(session->task.context, session->sandbox, GUEST_REQUEST(halt), err);
    const json_object *names = halt_reply_read(reply).processes;
    if (js_len(names))
        capture_copy_names(js_array(session->pending, "processes_lost"), names);
    session->is_dirty = true;
    return reply;
}

/* Saves the session as it is, or as its sandbox left it if that has died. */
static bool save_now(struct save *save, bool ends_processes, struct error *err)
{
    struct session *session = save->session;
    for (int disconnects = 0;; disconnects++) {
        bool has_sandbox = lifecycle_reattach(session);
        if ((!has_sandbox || !ends_processes || halt(session, err)) &&
            save_changes(save, session->sandbox, err)) {
            if (ends_processes) /* the guest may still be reaping those that it has killed */
                save->has_writers = false;
            if (has_sandbox)
                session->storage.checkpoint_ms = clock_wall_ms();
            session->is_dirty = true;
            return true;
        }
        if (err->code == ERROR_CHANNEL_LOST && disconnects < MAX_DISCONNECTS)
            continue;
        if (err->code != ERROR_CANCELLED)
            metrics_count_checkpoint(session->all->metrics, false);
        return error_prefix(err, "saving the workspace");
    }
}

static void report_head(const struct session *session)
{
    const struct snapshot *head = &session->storage.log.head;
    struct job_run *job = session->task.job;
    const json_object *left_out = head->header.left_out;
    js_set_bool(job->outcome, "saved", !js_len(left_out));
    if (!js_len(left_out))
        js_set_str(job->outcome, "snapshot", snapshot_id_of(head->entry).text);
    for (size_t i = 0; i < js_len(left_out); i++)
        job_warn(job, "the snapshot could not hold %s", js_str_at(left_out, i));
    job->changed_state = false;
}

bool session_report_checkpoint(struct session *session, struct error *err)
{
    struct job_run *job = session->task.job;
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!session->sandbox && !save_changes(save, NULL, err))
        return false;
    const struct snapshot *head = &session->storage.log.head;
    struct session_info info = session_info(session);
    if (info.has_workspace && *info.checkpoint_at) {
        js_set_str(job->outcome, "checkpoint_at", info.checkpoint_at);
        js_set_int(job->outcome, "checkpoint_bytes", head->tree.stored_bytes);
    }
    if (info.has_lost_changes)
        return error_set(err, ERROR_SANDBOX_FAILED,
                         "the sandbox died before it could be saved, so the next job will find %s",
                         head->tree.entries ? "the workspace as it was at \"checkpoint_at\""
                                            : "an empty workspace");
    report_head(session);
    js_set_bool(job->outcome, "ok", !js_len(head->header.left_out));
    save->names_head = true;
    return true;
}

bool session_checkpoint(struct session *session, struct error *err)
{
    if (!session->sandbox)
        return true;
    AUTO_SAVE struct save *save = saver_hold(session);
    save->checks_quota = session->task.job;
    return save_now(save, false, err) && fields_store(session, err);
}

static bool save_for_hibernation(struct session *session, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!save_now(save, true, err))
        return false;
    if (!session->sandbox)
        return true;
    session->workspace = WORKSPACE_SAVED;
    bool is_recorded = record_save(save, err);
    session->workspace = WORKSPACE_LIVE; /* for as long as there is a sandbox */
    return is_recorded;
}

bool session_hibernate(struct session *session, struct error *err)
{
    return !session->sandbox ||
           (save_for_hibernation(session, err) && lifecycle_discard(session, err));
}

bool session_update_record(struct session *session, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    return !session->storage.record.is_stale ||
           (save_open_log(save, err) && record_save(save, err));
}

/* A mistyped name is a new session, which is empty. */
static bool check_in_use(const struct session *session, const char *action, struct error *err)
{
    return session->workspace != WORKSPACE_NONE ||
           error_set(err, ERROR_NOT_FOUND,
                     "the session is new or closed, so it has nothing to %s: check its "
                     "name",
                     action);
}

bool session_name_snapshot(struct session *session, const char *name, bool replace,
                           struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    const struct snapshot *head = &session->storage.log.head;
    if (!save_prepare(save, err) ||
        (replace && !check_in_use(session, "replace a snapshot with", err)) ||
        !quota_allows(save->context, 0, err))
        return false;
    save->must_commit |= !head->entry.seq; /* for its profile */
    if (!save_now(save, false, err) ||
        !snapshot_name(&save->repo, head, name, replace, session->task.job->name, err))
        return false;
    report_head(session);
    save->names_head = true;
    if (session_info(session).has_lost_changes)
        job_warn(session->task.job,
                 "the sandbox had died, so the snapshot lacks what no result had reported");
    return true;
}

/* The record follows, since the collector keeps the entries from its `log_seq` on. */
bool session_purge(struct session *session, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!check_in_use(session, "purge", err) || !save_now(save, false, err))
        return false;
    AUTO_SNAPSHOT struct snapshot present = {0};
    snapshot_copy(&present, &session->storage.log.head);
    if (present.entry.seq &&
        !save_snapshot(save, &present, present.header.skills, COMMIT_PURGE, err))
        return false;
    session->storage.record.purged_ms = clock_wall_ms();
    if (!record_save(save, err))
        return false;
    quota_note_garbage(save->context);
    report_head(session);
    return true;
}

/* A workspace that cannot be saved may be just what the user wants to be rid of. */
static bool save_before_restore(struct save *save, struct error *err)
{
    struct session *session = save->session;
    if (!session->sandbox || save_now(save, true, err))
        return true;
    if (err->code != ERROR_TOO_LARGE && err->code != ERROR_SANDBOX_FAILED)
        return false;
    job_warn(session->task.job, "the latest changes were dropped without a snapshot: %s",
             err->message);
    return lifecycle_discard(session, err);
}

/* The head has all that the sandbox had before the restore. */
static bool discard_mixture(struct session *session, struct error *err)
{
    session->workspace = WORKSPACE_SAVED;
    return lifecycle_discard(session, err);
}

/* While its files are a mixture, Redis does not let another worker adopt the sandbox. If it cannot
 * take the files, the session's next job gets a new one. */
static bool change_files(struct save *save, const struct snapshot *target, struct error *err)
{
    struct session *session = save->session;
    struct job_run *job = session->task.job;
    sandbox_set_state(session->sandbox, SANDBOX_EMPTY);
    if (fields_store(session, err) &&
        restore_in_place(save->context, session->sandbox, &session->storage.log.head, target,
                         js_array(job->outcome, "warnings"), err))
        return true;
    struct error cause = *err;
    if (!discard_mixture(session, err))
        return false;
    *err = cause;
    if (err->code == ERROR_DAMAGED)
        return error_set(err, ERROR_STORE_FAILED,
                         "the snapshot is damaged, so the session keeps its files: %s",
                         cause.message);
    return err->code != ERROR_STORE_FAILED && err->code != ERROR_CANCELLED;
}

/* A new session is a fork, and gets the snapshot's profile unless its job names one. */
static void adopt_profile(struct session *session, const struct snapshot *target)
{
    if (session->workspace != WORKSPACE_NONE || session->task.job->spec.common.profile ||
        !target->header.profile)
        return;
    mem_set(&session->profile, target->header.profile);
    const struct profile *profile = config_profile(session->services->config, session->profile);
    if (profile)
        session->retain_ms = (int64_t)(profile->retain_sec * 1000);
}

/* A session whose own snapshots are damaged can still be given another. */
static bool find_target(struct save *save, const char *id_or_name, struct snapshot *target,
                        struct error *err)
{
    struct session *session = save->session;
    const struct snapshot_log *log = &session->storage.log;
    if (!session->retain_ms)
        session->retain_ms = (int64_t)(save->profile->retain_sec * 1000);
    if (!save_prepare(save, err) || !snapshot_resolve(target, &save->repo, id_or_name, err))
        return false;
    adopt_profile(session, target);
    if (target->entry.log == log->id && target->entry.seq == log->head.entry.seq)
        save->may_replace = false;
    return save_before_restore(save, err) && save_claim_log(save, err) &&
           snapshot_resolve_pinned(target, &save->repo, id_or_name, &log->head,
                                   snapshot_log_next(log), err);
}

static bool commit_restore(struct save *save, const struct snapshot *target, struct error *err)
{
    struct session *session = save->session;
    struct job_run *job = session->task.job;
    AUTO_JS json_object *skills =
        target->header.skills ? js_copy(target->header.skills) : json_object_new_object();
    js_remove(job->outcome, "deactivated");
    JS_EACH (skill, skills)
        if (!reconcile_keeps_skill(job, skill.key, skill.value))
            js_remove(skills, skill.key);
    js_set_str(job->outcome, "previous_snapshot",
               snapshot_id_of(session->storage.log.head.entry).text);
    job->err.code = ERROR_NONE; /* of a step that it has got past */
    saver_add_task_job(save);
    if (!save_snapshot(save, target, skills, COMMIT_RESTORE, err)) {
        js_remove(job->outcome, "previous_snapshot");
        return false;
    }
    mounts_reset_active(&session->skills, STEAL(skills));
    js_remove(session->pending, "sandbox_state");
    js_remove(session->pending, "checkpoint_at");
    job->is_logged = save->is_complete = true;
    session->is_dirty = true;
    report_head(session);
    return true;
}

bool session_restore(struct session *session, const char *id_or_name, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    AUTO_SNAPSHOT struct snapshot target = {0};
    struct job_run *job = session->task.job;
    bool is_changed = find_target(save, id_or_name, &target, err) &&
                      (!session->sandbox || change_files(save, &target, err));
    if (!js_len(js_get(job->outcome, "warnings")))
        js_remove(job->outcome, "warnings");
    if (!is_changed)
        return false;
    if (!commit_restore(save, &target, err)) {
        struct error ignored;
        if (session->sandbox)
            discard_mixture(session, &ignored);
        return false;
    }
    if (!session->sandbox) {
        session->workspace = WORKSPACE_SAVED;
        session->storage.record.is_stale = true;
        js_copy_member(job->outcome, session->pending, "processes_lost");
        return true;
    }
    lifecycle_adopt_files(session);
    job->used_sandbox = true;
    return fields_store(session, err);
}

/* Closing sessions is how users free space, so it must not need any, and frees it at once. */
static bool remove_record(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    AUTO_FREE char *key = record_key(save->session->key);
    if (!store_discard(save->repo.store, key, &storage->record.version, err))
        return false;
    if (storage->record.checkpoint)
        checkpoint_remove(save->context, storage->record.checkpoint);
    js_cleanup(&storage->record.checkpoint);
    storage->record.log = storage->record.log_seq = 0;
    struct services *services = save->context->services;
    struct gc gc = {.config = services->config,
                    .store = services->store,
                    .redis = services->redis,
                    .tenant = save->repo.tenant,
                    .snapshots_only = true,
                    .may_continue = save->repo.on_progress,
                    .arg = save->repo.arg};
    struct error failure;
    if (!gc_run(&gc, &failure) || !record_save(save, &failure))
        log_warning("closing it in a full store: %s", failure.message);
    storage->record.is_stale = false;
    return true;
}

/* The record keeps the ledger, so that none of the session's jobs can run again. */
bool session_close(struct session *session, struct error *err)
{
    if (!lifecycle_discard(session, err))
        return false;
    AUTO_SAVE struct save *save = saver_hold(session);
    struct storage *storage = &session->storage;
    AUTO_JS json_object *record = record_refresh(save, err);
    if (!record)
        return false;
    bool has_record = *storage->record.version.text || session->workspace != WORKSPACE_NONE;
    fields_read_lasting(session, NULL);
    snapshot_log_free(&storage->log);
    storage->is_log_open = true;
    storage->needs_seal = false;
    session->was_closed = true;
    session->task.job->changed_state = false;
    save->is_complete = true;
    storage->record.is_stale = has_record;
    storage->record.purged_ms = clock_wall_ms();
    storage->checkpoint_ms = 0;
    *storage->same_as = '\0';
    session->retain_ms = 1000 * MAX(session->services->config->remember_sec, MIN_LEDGER_SEC);
    if (has_record && !record_save(save, err) &&
        !(err->code == ERROR_DISK_FULL && remove_record(save, err))) {
        /* The session is read again, as Redis and the store still have it. */
        session->load = LOAD_NONE;
        storage->is_log_open = false;
        storage->record.is_stale = false;
        session->was_closed = false;
        return false;
    }
    quota_note_garbage(save->context);
    return true;
}
