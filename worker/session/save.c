/* Checkpointing, hibernating and closing a session. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/session/private.h"
#include "worker/snapshot/checkpoint.h"

#define MAX_DISCONNECTS 3
#define MIN_LEDGER_SEC 86400 /* for Kafka to be done with a closed session's jobs */

bool session_latest_checkpoint(struct session *session, const json_object **checkpoint,
                               struct error *err)
{
    bool is_loaded = record_load(session, err);
    *checkpoint = session->record.checkpoint;
    return is_loaded;
}

static bool halt(struct session *session, struct error *err)
{
    AUTO_JS json_object *reply =
        guest_call(session->task.context, session->sandbox, GUEST_REQUEST(halt), err);
    checkpoint_copy_names(session->pending, "processes_lost", halt_reply_read(reply).processes);
    session->is_dirty = true;
    return reply;
}

/* Deletes the upload if the record write failed, or every retry would leak one. The record is read
 * first, since a write that failed may yet have happened. */
static void remove_unless_recorded(struct session *session, const json_object *checkpoint)
{
    struct error ignored;
    session->record.is_cached = false;
    if (record_load(session, &ignored) &&
        !checkpoint_is_same(checkpoint, session->record.checkpoint))
        checkpoint_remove(session->task.context, checkpoint);
}

static bool try_save(struct session *session, bool is_final, struct error *err)
{
    const struct job_run *job = session->task.job;
    if (!record_load(session, err) || (is_final && !halt(session, err)))
        return false;
    /* The quota refuses only a checkpoint that a job asks for. */
    AUTO_JS json_object *staged = js_sorted_keys(session->skills.staged);
    struct checkpoint_options options = {session->record.checkpoint, staged, job && !is_final};
    bool has_processes = false;
    AUTO_JS json_object *checkpoint =
        checkpoint_upload(session->task.context, session->sandbox, options, &has_processes, err);
    if (!checkpoint)
        return false;
    CRASH_POINT("packed");

    /* A periodic checkpoint that finds no change writes nothing. */
    bool needs_record = is_final || job || session->record.is_stale ||
                        !checkpoint_is_same(checkpoint, session->record.checkpoint);
    session->workspace = is_final ? WORKSPACE_SAVED : WORKSPACE_LIVE;
    bool is_saved = !needs_record || record_save_with(session, checkpoint, err);
    session->workspace = WORKSPACE_LIVE; /* for as long as there is a sandbox */
    if (!is_saved && err->code == ERROR_DISK_FULL)
        remove_unless_recorded(session, checkpoint);
    if (!is_saved)
        return false;
    session->unsaved_ms = has_processes ? clock_ms() : 0;
    return true;
}

static bool save(struct session *session, bool is_final, struct error *err)
{
    for (int disconnects = 0; lifecycle_reattach(session); disconnects++) {
        struct error ignored;
        bool is_saved = try_save(session, is_final, err);
        if (is_saved || context_may_continue(session->task.context, &ignored))
            metrics_count_checkpoint(session->all->metrics, is_saved);
        if (is_saved)
            break;
        if (err->code != ERROR_CHANNEL_LOST || disconnects >= MAX_DISCONNECTS)
            return error_prefix(err, "taking a checkpoint");
    }
    return true;
}

bool session_checkpoint(struct session *session, struct error *err)
{
    return save(session, false, err) && (!session->is_dirty || fields_store(session, err));
}

bool session_hibernate(struct session *session, struct error *err)
{
    return save(session, true, err) && lifecycle_discard(session, err);
}

/* The record keeps the ledger, so that none of the session's jobs can run again. */
bool session_close(struct session *session, struct error *err)
{
    if (!lifecycle_discard(session, err) || !record_load(session, err))
        return false;
    bool has_record = *session->record.version.text || session->workspace != WORKSPACE_NONE;
    fields_read_lasting(session, NULL);
    session->was_closed = true;
    session->retain_ms = 1000 * MAX(session->services->config->remember_sec, MIN_LEDGER_SEC);
    if (!has_record || record_save_with(session, NULL, err))
        return true;
    if (err->code != ERROR_DISK_FULL || !session->record.checkpoint)
        return false;
    /* Closing sessions is how users free space, so it must not need any. */
    checkpoint_remove(session->task.context, session->record.checkpoint);
    return record_save_with(session, NULL, err);
}
