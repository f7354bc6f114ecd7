/* The session job. */
#include "worker/jobs/jobs.h"
#include "worker/session/lifecycle.h"
#include "worker/session/reconcile.h"
#include "worker/session/record.h"
#include "worker/snapshot/checkpoint.h"

#define MIN_LEDGER_SEC 86400 /* for Kafka to be done with a closed session's jobs */

/* Redis answers by itself for a session that it knows. This one has at most a record. */
bool job_status(struct work *work, struct error *err)
{
    (void)err;
    const struct session *session = work->session;
    json_object *info = json_object_new_object();
    js_set_str(info, "state",
               session->workspace == WORKSPACE_NONE ? "new"
               : session->sandbox                   ? "idle"
                                                    : "hibernated");
    js_set_str(info, "profile", session->profile);
    if (session->record.checkpoint_at)
        js_set_str(info, "checkpoint_at", session->record.checkpoint_at);
    js_set_int(info, "queued", 0);
    js_set(info, "active", js_sorted_keys(session->active));
    js_set(work->outcome, "session_info", info);
    return true;
}

static bool report(struct work *work, struct error *err)
{
    const struct session *session = work->session;
    if (!record_know(work, err))
        return false;
    const json_object *checkpoint = session->record.checkpoint;
    if (checkpoint) {
        js_set_str(work->outcome, "checkpoint_at", js_str(checkpoint, "at"));
        js_set_int(work->outcome, "checkpoint_bytes", js_int(checkpoint, "bytes", 0));
    }
    for (size_t i = 0; i < js_len(js_get(checkpoint, "left_out")); i++)
        work_warn(work, "the checkpoint could not hold %s",
                  js_str_at(js_get(checkpoint, "left_out"), i));
    js_set_bool(work->outcome, "ok", !js_get(checkpoint, "left_out"));
    return session->sandbox || session->workspace != WORKSPACE_LIVE ||
           error_set(err, ERROR_SANDBOX_FAILED,
                     "the sandbox died before it could be saved, so the next job will find %s",
                     checkpoint ? "the workspace as it was at \"checkpoint_at\""
                                : "an empty workspace");
}

bool job_checkpoint(struct work *work, struct error *err)
{
    return checkpoint_take(work, err) && report(work, err);
}

bool job_hibernate(struct work *work, struct error *err)
{
    if (!checkpoint_hibernate(work, err))
        return false;
    js_copy_member(work->outcome, work->session->news, "processes_lost");
    return report(work, err);
}

/* Of the record only the ledger stays, so that none of the session's jobs can run again. */
bool job_close(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (!upkeep_discard(work, err) || !record_know(work, err))
        return false;
    bool has_record = *session->record.version.text || session->workspace != WORKSPACE_NONE;
    json_object **emptied[] = {&session->active, &session->news, &session->turns};
    for (size_t i = 0; i < COUNT_OF(emptied); i++) {
        json_object_put(*emptied[i]);
        *emptied[i] =
            emptied[i] == &session->turns ? json_object_new_array() : json_object_new_object();
    }
    mem_set(&session->profile, NULL);
    session->workspace = WORKSPACE_NONE;
    session->was_closed = true;
    session->retain_ms = 1000 * MAX(work->worker->config->remember_sec, MIN_LEDGER_SEC);
    converge_note_change(session);
    if (!has_record || record_save_with(work, NULL, err))
        return true;
    if (err->code != ERROR_DISK_FULL || !session->record.checkpoint)
        return false;
    /* Closing sessions is how room is made, so it must not need any. */
    record_remove_checkpoint(work, session->record.checkpoint);
    return record_save_with(work, NULL, err);
}
