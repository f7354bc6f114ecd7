/* Reading and writing a session's record in the blob store. */
#include <inttypes.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/session/private.h"
#include "worker/snapshot/checkpoint.h"

#define MAX_CONFLICTS 8
#define OUTCOME_ROOM ((size_t)MIB)
#define MAX_ENTRIES_AHEAD 256 /* of the record; its next owner reads them all */

/* An expired record that Redis does not know reads as empty: it only waits for the garbage
 * collector. */
json_object *record_refresh(struct save *save, struct error *err)
{
    struct session *session = save->session;
    struct storage *storage = &session->storage;
    AUTO_FREE char *key = record_key(session->key);
    AUTO_JS json_object *object =
        record_read(session->services->store, key, &storage->record.version, err);
    if (!object)
        return NULL;
    struct session_record record = session_record_read(object);
    if (record.fence > session->fence && !SWITCHED_OFF("fencing")) {
        error_set(err, ERROR_STORE_FAILED,
                  "a later owner has written the session's record: unless the session has just "
                  "moved, Redis's clock has gone back, or two fleets share this store");
        return NULL;
    }
    if (!storage->record.revision && record.expires_ms < clock_wall_ms()) {
        js_replace(&object, json_object_new_object());
        record = session_record_read(object);
    }
    storage->record.log = record_log(&record);
    storage->record.log_seq = (uint32_t)record.log_seq;
    js_replace(&storage->record.checkpoint, js_copy(record.checkpoint));
    storage->record.purged_ms = MAX(storage->record.purged_ms, record.purged_ms);
    storage->record.is_cached = true;
    return STEAL(object);
}

static int64_t retain_ms_of(const json_object *fields)
{
    return strtoll(session_fields_read(fields).retain_ms, NULL, 10);
}

/* Past its deadline, a session that Redis has lost is kept only as long as a closed one. */
int64_t record_limit_expiry(const struct config *config, int64_t ends_ms, int64_t expires_ms)
{
    int64_t latest_ms = ends_ms + 1000 * MAX(config->remember_sec, MIN_LEDGER_SEC);
    return ends_ms ? MIN(expires_ms, latest_ms) : expires_ms;
}

bool record_is_behind(const struct storage *storage)
{
    return storage->record.checkpoint ||
           storage->log.last_seq >= storage->record.log_seq + MAX_ENTRIES_AHEAD;
}

/* What the loop owns of a record. */
struct loop_state {
    struct session *session;
    json_object *ledger;
    int64_t idle_ms;
};

static void copy_loop_state(void *arg, struct waiter *waiter)
{
    struct loop_state *state = arg;
    const struct session *session = state->session;
    state->ledger = ledger_write(&session->ledger, OUTCOME_ROOM);
    state->idle_ms = TAILQ_EMPTY(&session->jobs) ? clock_ms() - session->used_ms : 0;
    waiter_wake(waiter);
}

/* It reads before each try, since a swap does not return the version that it has made. The lease is
 * checked in between: had another owner come since, its first write would have changed the version.
 */
static bool swap(struct save *save, struct session_record *record, struct error *err)
{
    struct session *session = save->session;
    struct storage *storage = &session->storage;
    AUTO_FREE char *key = record_key(session->key);
    for (int conflicts = 0; conflicts < MAX_CONFLICTS; clock_sleep_ms(4 << conflicts++)) {
        AUTO_JS json_object *present = record_refresh(save, err);
        if (!present || !context_await_lease(save->context, err))
            return false;
        bool has_workspace = *lasting_fields_read(record->fields).workspace;
        record->checkpoint =
            has_workspace && !storage->log.last_seq ? storage->record.checkpoint : NULL;
        record->purged_ms = storage->record.purged_ms;
        ledger_rows_drop_outcomes(record->ledger, record->purged_ms);
        AUTO_JS json_object *object = session_record_write(record);
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, js_text(object)); /* names of files and processes are any bytes */
        if (store_swap(session->services->store, key, buf_bytes(&text), &storage->record.version,
                       err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    err->code = ERROR_STORE_FAILED;
    return false;
}

/* A session in use gets a tenth more than retain_sec, so that not every job must extend it. */
bool record_save(struct save *save, struct error *err)
{
    struct session *session = save->session;
    struct storage *storage = &session->storage;
    struct loop_state state = {session};
    loop_await(session->services->loop, copy_loop_state, &state);
    AUTO_JS json_object *ledger = state.ledger;
    struct lasting_fields lasting = lasting_fields_read(save_fields(save));
    AUTO_JS json_object *fields = lasting_fields_write(&lasting);
    AUTO_FREE char *log = storage->log.id ? mem_printf("%016" PRIx64, storage->log.id) : NULL;
    int64_t retain_ms = retain_ms_of(save->fields);
    if (save->kind != SAVE_BY_TASK || (session->sandbox && session->workspace == WORKSPACE_LIVE))
        retain_ms += retain_ms / 10;
    int64_t closes_ms =
        text_equal(lasting.on_ttl, "pause") ? 0 : strtoll(lasting.ends_ms, NULL, 10);
    int64_t expires_ms = record_limit_expiry(session->services->config, closes_ms,
                                             clock_wall_ms() - state.idle_ms + retain_ms);
    struct session_record record = {.format = RECORD_FORMAT,
                                    .session = save->context->subject.session,
                                    .fence = session->fence,
                                    .revision = MAX(storage->record.revision, session->fence) + 1,
                                    .expires_ms = expires_ms,
                                    .fields = fields,
                                    .ledger = ledger,
                                    .log = log,
                                    .log_seq = storage->log.last_seq};
    if (!swap(save, &record, err))
        return error_prefix(err, "writing the session's record");
    CRASH_POINT("record_saved");
    save->context->progress_ms = clock_ms();
    storage->record.revision = record.revision;
    storage->record.expires_ms = record.expires_ms;
    storage->record.log = storage->log.id;
    storage->record.log_seq = storage->log.last_seq;
    if (storage->record.checkpoint && !record.checkpoint) {
        checkpoint_remove(save->context, storage->record.checkpoint);
        js_cleanup(&storage->record.checkpoint);
    }
    if (save->kind == SAVE_BY_TASK) {
        storage->record.is_stale = false;
        session->is_dirty = true;
    }
    return true;
}
