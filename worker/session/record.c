#include "worker/session/record.h"

#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "worker/session/fenced.h"
#include "worker/session/redis_fields.h"
#include "worker/snapshot/quota.h"

#define MAX_CONFLICTS 8
#define OUTCOME_ROOM ((size_t)MIB)

/* The fields of keep/fields.h that a record has too. */
static const char *const lasting[] = {"profile", "workspace", "skills",
                                      "turns",   "news",      "retain_ms"};

static char *key_on(const char *shelf, const char *session, const char *ending)
{
    int len = (int)strcspn(session, ":");
    return mem_printf("%.*s/%s/%s%s", len, session, shelf,
                      digest_hex(digest_of(bytes_of(session + len + 1)).text), ending);
}

char *record_key(const char *session)
{
    return key_on(SHELF_SESSIONS, session, ".json");
}

char *record_checkpoint_key(const char *session, const json_object *checkpoint)
{
    const char *token = js_str_or(checkpoint, "token", "");
    AUTO_FREE char *ending = mem_printf("-%s.tar.zst", text_is_word(token) ? token : "");
    return key_on(SHELF_CHECKPOINTS, session, ending);
}

json_object *record_read(struct store *store, const char *key, struct store_version *version,
                         struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (!store_load(store, key, &text, version, err))
        return NULL;
    AUTO_JS json_object *record =
        *version->text ? js_parse(buf_bytes(&text)) : json_object_new_object();
    int64_t format = js_int(record, "format", 0);
    if (!*version->text || format == RECORD_FORMAT)
        return STEAL(record);
    if (format > RECORD_FORMAT)
        error_set(err, ERROR_STORE_FAILED,
                  "%s is of a later version of boxfleet: upgrade this worker", key);
    else
        error_set(err, ERROR_STORE_FAILED,
                  "the session's record %s is damaged: restore it from a backup, or remove it to "
                  "start the session over",
                  key);
    return NULL;
}

static void set_checkpoint(struct session *session, json_object *checkpoint)
{
    json_object_get(checkpoint);
    json_object_put(session->record.checkpoint);
    session->record.checkpoint = checkpoint;
    mem_set(&session->record.checkpoint_at, js_str(checkpoint, "at"));
}

static void note_latest(struct session *session, const json_object *record)
{
    session->record.revision = js_int(record, "revision", 0);
    session->record.expires_ms = js_int(record, "expires_ms", 0);
}

/* One that Redis does not know of, and that has expired, only waits for the garbage collector. */
static json_object *refresh(struct session *session, struct error *err)
{
    AUTO_FREE char *key = record_key(session->key);
    AUTO_JS json_object *record =
        record_read(session->worker->store, key, &session->record.version, err);
    if (!record)
        return NULL;
    if (js_int(record, "fence", 0) > session->fence && !SWITCHED_OFF("fencing")) {
        error_set(err, ERROR_STORE_FAILED,
                  "a later owner has written the session's record: unless the session has just "
                  "moved, Redis's clock has gone back, or two fleets share this store");
        return NULL;
    }
    if (!session->record.revision && js_int(record, "expires_ms", 0) < clock_wall_ms()) {
        json_object_put(record);
        record = json_object_new_object();
    }
    set_checkpoint(session, js_get(record, "checkpoint"));
    session->record.is_read = true;
    return STEAL(record);
}

bool record_know(struct work *work, struct error *err)
{
    AUTO_JS json_object *record =
        work->session->record.is_read ? NULL : refresh(work->session, err);
    return work->session->record.is_read;
}

struct ledger_errand {
    struct session *session;
    json_object *entries;
};

static void copy_ledger(void *arg, struct waiter *waiter)
{
    struct ledger_errand *errand = arg;
    errand->entries = ledger_write(&errand->session->ledger, OUTCOME_ROOM);
    waiter_wake(waiter);
}

static void replace_ledger(void *arg, struct waiter *waiter)
{
    struct ledger_errand *errand = arg;
    ledger_read(&errand->session->ledger, errand->entries);
    waiter_wake(waiter);
}

static bool announce_ledger(struct work *work, const char *ledger, struct error *err)
{
    struct command command = fenced_script(work->session, SCRIPT_ANNOUNCE);
    command_add_field(&command, "", "null");
    command_add_field(&command, ledger, "null");
    command_add_int(&command, work->seq);
    char verdict[VERDICT_SIZE];
    if (!fenced_ask(work, &command, NULL, verdict, err))
        return false;
    work->has_outcome = text_equal(verdict, "idle");
    work->session->record.may_have_ended_job = !work->job;
    return true;
}

bool record_catch_up(struct work *work, struct error *err)
{
    struct session *session = work->session;
    AUTO_JS json_object *record = refresh(session, err);
    if (!record || js_int(record, "revision", 0) <= session->record.revision)
        return record;

    fields_take_lasting(session, js_get(record, "fields"));
    json_object *ledger = js_array(record, "ledger");
    if (!SWITCHED_OFF("ledger"))
        loop_await(work->worker->daemon.loop, replace_ledger,
                   &(struct ledger_errand){session, ledger});
    if (!announce_ledger(work, SWITCHED_OFF("ledger") ? "null" : js_text(ledger).data, err))
        return false;
    note_latest(session, record);
    return true;
}

bool record_check_job(struct work *work, struct error *err)
{
    return !work->session->record.may_have_ended_job || announce_ledger(work, "null", err);
}

static json_object *compose(struct work *work)
{
    struct session *session = work->session;
    struct ledger_errand errand = {session};
    loop_await(work->worker->daemon.loop, copy_ledger, &errand);
    int64_t idle_ms = work->job ? 0 : clock_ms() - session->used_ms;

    json_object *record = json_object_new_object();
    js_set_int(record, "format", RECORD_FORMAT);
    js_set_str(record, "session", session->key + strlen(session->tenant) + 1);
    js_set_int(record, "fence", session->fence);
    js_set_int(record, "revision", MAX(session->record.revision, session->fence) + 1);
    js_set_int(record, "expires_ms", clock_wall_ms() - idle_ms + session->retain_ms);
    AUTO_JS json_object *fields = fields_of(session);
    js_set(record, "fields", json_object_new_object());
    for (size_t i = 0; i < COUNT_OF(lasting); i++)
        js_copy_member(js_get(record, "fields"), fields, lasting[i]);
    js_set(record, "ledger", errand.entries);
    return record;
}

/* It reads each time, since a swap does not tell the version that it has made. The lease is checked
 * in between: had another owner come since, its claim would have changed the version. */
static bool swap(struct work *work, json_object *record, json_object **checkpoint,
                 struct error *err)
{
    struct session *session = work->session;
    AUTO_FREE char *key = record_key(session->key);
    for (int conflicts = 0; conflicts < MAX_CONFLICTS; clock_sleep_ms(4 << conflicts++)) {
        AUTO_JS json_object *present = refresh(session, err);
        if (!present || !work_holds_lease(work, err))
            return false;
        js_set(record, "checkpoint",
               js_copy(checkpoint ? *checkpoint : session->record.checkpoint));
        /* Names of files and processes are any bytes. */
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, js_text(record));
        if (store_swap(work->worker->store, key, buf_bytes(&text), &session->record.version, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    err->code = ERROR_STORE_FAILED;
    return false;
}

void record_remove_checkpoint(struct work *work, const json_object *checkpoint)
{
    AUTO_FREE char *key = record_checkpoint_key(work->session->key, checkpoint);
    struct error failure;
    if (store_remove(work->worker->store, key, &failure))
        quota_count(work, -js_int(checkpoint, "bytes", 0));
    else
        log_warning("%s is left to the garbage collector: %s", key, failure.message);
}

static bool save(struct work *work, json_object **checkpoint, struct error *err)
{
    struct session *session = work->session;
    AUTO_JS json_object *record = compose(work);
    if (!swap(work, record, checkpoint, err))
        return error_prefix(err, "writing the session's record");
    CRASH_POINT("record_saved");
    note_latest(session, record);
    session->record.is_due = false;
    session->dirty = true;

    json_object *last = session->record.checkpoint;
    if (last && !text_equal(js_str(last, "token"), js_str(js_get(record, "checkpoint"), "token")))
        record_remove_checkpoint(work, last);
    set_checkpoint(session, js_get(record, "checkpoint"));
    return true;
}

bool record_save(struct work *work, struct error *err)
{
    return save(work, NULL, err);
}

bool record_save_with(struct work *work, json_object *checkpoint, struct error *err)
{
    return save(work, &checkpoint, err);
}
