/* Reading and writing a session's record in the blob store. */
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "worker/session/private.h"
#include "worker/snapshot/checkpoint.h"

#define MAX_CONFLICTS 8
#define OUTCOME_ROOM ((size_t)MIB)

static void set_checkpoint(struct session *session, json_object *checkpoint)
{
    json_object_get(checkpoint);
    json_object_put(session->record.checkpoint);
    session->record.checkpoint = checkpoint;
    mem_set(&session->record.checkpoint_at, checkpoint_read(checkpoint).at);
}

/* Returns a new object. An expired record that Redis does not know reads as empty: it only waits
 * for the garbage collector. */
static json_object *refresh(struct session *session, struct error *err)
{
    AUTO_FREE char *key = record_key(session->key);
    AUTO_JS json_object *object =
        record_read(session->services->store, key, &session->record.version, err);
    if (!object)
        return NULL;
    struct session_record record = session_record_read(object);
    if (record.fence > session->fence && !SWITCHED_OFF("fencing")) {
        error_set(err, ERROR_STORE_FAILED,
                  "a later owner has written the session's record: unless the session has just "
                  "moved, Redis's clock has gone back, or two fleets share this store");
        return NULL;
    }
    bool has_expired = !session->record.revision && record.expires_ms < clock_wall_ms();
    set_checkpoint(session, has_expired ? NULL : record.checkpoint);
    session->record.is_cached = true;
    return has_expired ? json_object_new_object() : STEAL(object);
}

bool record_load(struct session *session, struct error *err)
{
    AUTO_JS json_object *record = session->record.is_cached ? NULL : refresh(session, err);
    return session->record.is_cached;
}

/* What the task exchanges with the loop, which owns the ledger and used_ms. */
struct loop_state {
    struct session *session;
    json_object *ledger;
    int64_t used_ms;
};

static void copy_loop_state(void *arg, struct waiter *waiter)
{
    struct loop_state *state = arg;
    state->ledger = ledger_write(&state->session->ledger, OUTCOME_ROOM);
    state->used_ms = state->session->used_ms;
    waiter_wake(waiter);
}

static void replace_ledger(void *arg, struct waiter *waiter)
{
    struct loop_state *state = arg;
    ledger_read(&state->session->ledger, state->ledger);
    waiter_wake(waiter);
}

static void on_ledger_announced(void *arg, const struct session_announce_reply *reply)
{
    struct session *session = arg;
    if (reply->verdict != SCRIPT_OK)
        return;
    session->verified_seq = reply->seq;
    json_object_put(session->verified_ids);
    session->verified_ids = js_copy(reply->running);
    EACH_JOB (job, session)
        job->was_answered =
            job->seq <= reply->seq && !js_contains(reply->running, job->spec.common.id);
}

bool record_catch_up(struct session *session, struct error *err)
{
    AUTO_JS json_object *object = refresh(session, err);
    struct session_record record = session_record_read(object);
    if (!object || record.revision <= session->record.revision)
        return object;

    fields_read_lasting(session, record.fields);
    json_object *ledger = SWITCHED_OFF("ledger") ? NULL : record.ledger;
    if (ledger)
        loop_await(session->services->loop, replace_ledger, &(struct loop_state){session, ledger});
    struct script_call *call = fenced_announcement(session, (struct session_announce_args){0},
                                                   ledger, on_ledger_announced, session);
    if (fenced_wait(session, call, err) == SCRIPT_ERROR)
        return false;
    session->record.revision = record.revision;
    session->record.expires_ms = record.expires_ms;
    return true;
}

/* It reads before each try, since a swap does not return the version that it has made. The lease is
 * checked in between: had another owner come since, its first write would have changed the version.
 */
static bool swap(struct session *session, struct session_record *record, bool keeps_checkpoint,
                 struct error *err)
{
    AUTO_FREE char *key = record_key(session->key);
    for (int conflicts = 0; conflicts < MAX_CONFLICTS; clock_sleep_ms(4 << conflicts++)) {
        AUTO_JS json_object *present = refresh(session, err);
        if (!present || !context_await_lease(session->task.context, err))
            return false;
        if (keeps_checkpoint)
            record->checkpoint = session->record.checkpoint;
        AUTO_JS json_object *object = session_record_write(record);
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, js_text(object)); /* names of files and processes are any bytes */
        if (store_swap(session->services->store, key, buf_bytes(&text), &session->record.version,
                       err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    err->code = ERROR_STORE_FAILED;
    return false;
}

static bool save(struct session *session, json_object *checkpoint, bool keeps_checkpoint,
                 struct error *err)
{
    struct loop_state state = {session};
    loop_await(session->services->loop, copy_loop_state, &state);
    AUTO_JS json_object *ledger = state.ledger;
    AUTO_JS json_object *all_fields = fields_of(session);
    struct lasting_fields lasting = lasting_fields_read(all_fields);
    AUTO_JS json_object *fields = lasting_fields_write(&lasting);
    int64_t idle_ms = session->task.job ? 0 : clock_ms() - state.used_ms;
    struct session_record record = {.format = RECORD_FORMAT,
                                    .session = session->task.context->subject.session,
                                    .fence = session->fence,
                                    .revision = MAX(session->record.revision, session->fence) + 1,
                                    .expires_ms = clock_wall_ms() - idle_ms + session->retain_ms,
                                    .fields = fields,
                                    .ledger = ledger,
                                    .checkpoint = checkpoint};
    if (!swap(session, &record, keeps_checkpoint, err))
        return error_prefix(err, "writing the session's record");
    CRASH_POINT("record_saved");
    session->record.revision = record.revision;
    session->record.expires_ms = record.expires_ms;
    session->record.is_stale = false;
    session->is_dirty = true;

    const json_object *previous = session->record.checkpoint;
    if (previous && !checkpoint_is_same(previous, record.checkpoint))
        checkpoint_remove(session->task.context, previous);
    set_checkpoint(session, record.checkpoint);
    return true;
}

bool record_save(struct session *session, struct error *err)
{
    return save(session, NULL, true, err);
}

bool record_save_with(struct session *session, json_object *checkpoint, struct error *err)
{
    return save(session, checkpoint, false, err);
}
