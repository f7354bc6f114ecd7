/* Deletes a session, but for the record of which jobs it has run. */
#include "lib/util/clock.h"
#include "worker/session/private.h"
#include "worker/snapshot/checkpoint.h"
#include "worker/snapshot/gc/gc.h"
#include "worker/snapshot/quota.h"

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
    const struct lifetime *lifetime = &session->choices.lifetime;
    bool is_overdue = lifetime_has_ended(lifetime) && !lifetime->pauses_at_end;
    js_cleanup(&session->samples.latest);
    fields_read_lasting(session, NULL);
    if (is_overdue)
        pending_add_notice(session,
                           "the session was closed at the end of its ttl_sec: it starts over with "
                           "an empty workspace, and with no choices or active skills");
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
