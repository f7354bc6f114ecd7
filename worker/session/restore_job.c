/* Gives a session the files and skills of a snapshot: an undo, or a fork if the session is new. */
#include "lib/config/reference.h"
#include "worker/session/private.h"
#include "worker/snapshot/base_image.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/restore.h"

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
    bool has_same_rootfs;
    struct error ignored;
    if (!file_tree_compare_rootfs(&save->repo, &session->storage.log.head.tree, &target->tree,
                                  &has_same_rootfs, &ignored) ||
        !has_same_rootfs)
        return discard_mixture(session, err);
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
static bool adopt_profile(struct session *session, const struct snapshot *target, struct error *err)
{
    if (session->workspace != WORKSPACE_NONE || session->task.job->spec.common.profile ||
        !target->header.profile)
        return true;
    if (!job_may_use_profile(session->task.job, target->header.profile, "the snapshot", err))
        return error_prefix(err, "name a \"profile\" for the fork");
    mem_set(&session->profile, target->header.profile);
    const struct profile *profile = config_profile(session->services->config, session->profile);
    if (profile)
        session->retain_ms = (int64_t)(profile->retain_sec * 1000);
    return true;
}

/* A new object with the session's choices after a restore. A fork gets those of the snapshot that
 * it has not made itself. Changes to the root file system bring their image along in any case. */
static json_object *choices_after(const struct session *session, const struct snapshot *target)
{
    const json_object *saved = target->header.choices;
    json_object *choices =
        choices_merge(session->workspace == WORKSPACE_NONE ? saved : NULL, session->choices.spec);
    if (!target->tree.has_rootfs)
        return choices;
    struct base_image image = base_image_read(target->header.base_image);
    const char *own = js_str(session->choices.spec, "image");
    AUTO_FREE char *full = own ? reference_expand(own) : NULL;
    if (own && image.name && !text_equal(full, image.name) && !text_equal(own, image.name))
        job_warn(session->task.job,
                 "the session's image is now %s, since the snapshot has changed files of that",
                 image.name);
    js_remove(choices, "image");
    if (image.is_chosen)
        js_set_str(choices, "image", image.name);
    return choices;
}

static bool commit_files(struct save *save, const struct snapshot *target, json_object *skills,
                         struct error *err)
{
    struct session *session = save->session;
    AUTO_JS json_object *earlier = js_copy(session->choices.spec);
    js_replace(&session->choices.spec, choices_after(session, target));
    struct snapshot source = *target;
    AUTO_JS json_object *pinned = base_image_with_pin(target, true);
    source.header.base_image = pinned;
    if (save_snapshot(save, &source, skills, err))
        return true;
    js_replace(&session->choices.spec, STEAL(earlier));
    return false;
}

/* A session whose own snapshots are damaged can still be given another. */
static bool find_target(struct save *save, const char *id_or_name, struct snapshot *target,
                        struct error *err)
{
    struct session *session = save->session;
    const struct snapshot_log *log = &session->storage.log;
    if (!session->retain_ms)
        session->retain_ms = (int64_t)(save->profile->retain_sec * 1000);
    if (!save_prepare(save, err) || !snapshot_resolve(target, &save->repo, id_or_name, err) ||
        !adopt_profile(session, target, err))
        return false;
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
    if (!commit_files(save, target, skills, err)) {
        js_remove(job->outcome, "previous_snapshot");
        return false;
    }
    mounts_reset_active(&session->skills, STEAL(skills));
    js_remove(session->pending, "sandbox_state");
    js_remove(session->pending, "checkpoint_at");
    job->is_logged = save->is_complete = true;
    session->is_dirty = true;
    session_report_head(session);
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
