/* What jobs and maintenance do with a session's log: checkpointing, hibernating, naming and
 * purging. */
#include "lib/util/clock.h"
#include "worker/session/private.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/quota.h"

#define MAX_DISCONNECTS 3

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

bool save_now(struct save *save, bool ends_processes, struct error *err)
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

void session_report_head(const struct session *session)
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
    session_report_head(session);
    js_set_bool(job->outcome, "ok", !js_len(head->header.left_out));
    save->must_keep_head = true;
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

static bool read_pinned_name(struct session *session, char **name, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!save_prepare(save, err))
        return false;
    struct base_image image = base_image_read(session->storage.log.head.header.base_image);
    mem_set(name, image.is_unpinned ? NULL : image.name);
    return true;
}

/* Hibernating first keeps the sandbox from pinning its image again. */
bool session_unpin_image(struct session *session, const char *unless_named, struct error *err)
{
    AUTO_FREE char *name = NULL;
    if (!read_pinned_name(session, &name, err))
        return false;
    if (!name || text_equal(name, unless_named))
        return true;
    if (!session_hibernate(session, err))
        return false;
    AUTO_SAVE struct save *save = saver_hold(session);
    return save_prepare(save, err) && save_unpin_image(save, err);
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
    if (session->workspace == WORKSPACE_NONE)
        job_warn(session->task.job, "the snapshot has no files, as the session is new or closed");
    save->must_commit |= !head->entry.seq; /* for its profile */
    if (!save_now(save, false, err) ||
        !snapshot_name(&save->repo, head, name, replace, session->task.job->name, err))
        return false;
    session_report_head(session);
    save->must_keep_head = true;
    if (session_info(session).has_lost_changes)
        job_warn(session->task.job,
                 "the sandbox had died, so the snapshot lacks what no result had reported");
    return true;
}

static bool clear_output(struct session *session, struct error *err)
{
    if (!lifecycle_reattach(session))
        return true;
    AUTO_JS json_object *reply =
        guest_call(session->task.context, session->sandbox, GUEST_REQUEST(clear_output), err);
    return reply;
}

/* The record follows, since the collector keeps the entries from its `log_seq` on. */
bool session_purge(struct session *session, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!check_in_use(session, "purge", err) || !clear_output(session, err) ||
        !save_now(save, false, err) ||
        (session->storage.log.head.entry.seq && !save_purge(save, err)))
        return false;
    session->storage.record.purged_ms = clock_wall_ms();
    if (!record_save(save, err))
        return false;
    quota_note_garbage(save->context);
    session_report_head(session);
    return true;
}
