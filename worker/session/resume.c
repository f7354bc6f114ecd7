/* Loads a session that has no sandbox. Redis may have lost data, and the last owner may have died
 * between a commit and its result, so the record and the log can both know more than Redis. */
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/timestamp.h"
#include "worker/session/private.h"
#include "worker/snapshot/record.h"

struct merge {
    struct session *session;
    json_object *rows;
    bool is_recorded;    /* the store has all of the ledger */
    json_object *ledger; /* the result, if it has new rows */
    bool lacked_last;    /* Redis did not know the last of the rows */
};

static void merge_on_loop(void *arg, struct waiter *waiter)
{
    struct merge *merge = arg;
    struct session *session = merge->session;
    if (ledger_merge(&session->ledger, merge->rows, &merge->lacked_last))
        merge->ledger = ledger_write(&session->ledger, SIZE_MAX);
    if (merge->is_recorded)
        session->saver.ledger_mark = session->ledger.added;
    waiter_wake(waiter);
}

static void on_ledger_announced(void *arg, const struct session_announce_reply *reply)
{
    struct session *session = arg;
    if (reply->verdict != SCRIPT_OK)
        return;
    session->verified_seq = reply->seq;
    js_replace(&session->verified_ids, js_copy(reply->running));
    EACH_JOB (job, session)
        job->was_answered =
            job->seq <= reply->seq && !js_contains(reply->running, job->spec.common.id);
}

/* If Redis fails, the next try starts from its copy of the ledger again. */
static bool announce_ledger(struct session *session, const json_object *ledger, struct error *err)
{
    struct script_call *call = fenced_announcement(session, (struct session_announce_args){0},
                                                   ledger, on_ledger_announced, session);
    if (fenced_wait(session, call, err) != SCRIPT_ERROR)
        return true;
    session->load = LOAD_NONE;
    return false;
}

/* The head is later than the session's fields. */
static void adopt_head(struct session *session)
{
    const struct snapshot *head = &session->storage.log.head;
    if (head->header.profile)
        mem_set(&session->profile, head->header.profile);
    if (session->workspace == WORKSPACE_NONE) /* a fork; `configure` writes the record first */
        js_replace(&session->choices.spec,
                   choices_merge(head->header.choices, session->choices.spec));
    mounts_reset_active(&session->skills, js_copy(head->header.skills));
    if (session->workspace != WORKSPACE_NONE || head->tree.entries)
        session->workspace = WORKSPACE_LIVE;
    session->storage.record.is_stale = true;
    session->is_dirty = true;
}

static bool catch_up(struct save *save, const struct session_record *record, struct error *err)
{
    struct session *session = save->session;
    struct storage *storage = &session->storage;
    const struct snapshot *head = &storage->log.head;
    bool is_record_newer = record->revision > storage->record.revision;
    bool is_log_newer = head->entry.seq > record->log_seq;
    bool was_hibernated =
        !is_log_newer && text_equal(lasting_fields_read(record->fields).workspace, "saved");
    AUTO_JS json_object *rows = json_object_new_array();
    if (is_record_newer) {
        fields_read_lasting(session, record->fields);
        js_extend(rows, record->ledger);
    }
    if (!was_hibernated) {
        if (!snapshot_log_read_ledger(&storage->log, &save->repo, storage->record.log_seq, rows,
                                      err))
            return false;
        js_extend(rows, head->header.running);
    }

    struct merge merge = {session, SWITCHED_OFF("ledger") ? NULL : rows, was_hibernated};
    loop_await(session->services->loop, merge_on_loop, &merge);
    AUTO_JS json_object *ledger = merge.ledger;
    /* Redis forgets a job after remember_sec by itself. */
    int64_t age_ms = clock_wall_ms() - head->header.at_ms;
    bool is_redis_behind =
        merge.lacked_last && age_ms < session->services->config->remember_sec * 1000;
    if (is_log_newer && (is_record_newer || is_redis_behind))
        adopt_head(session);
    if (ledger && !announce_ledger(session, ledger, err))
        return false;
    if (is_record_newer) {
        storage->record.revision = record->revision;
        storage->record.expires_ms = record->expires_ms;
    }
    storage->needs_seal = !was_hibernated && session->workspace != WORKSPACE_SAVED;
    return true;
}

/* A record that exists, but that the session has not adopted, is past its expires_ms. */
static bool find_expired_record(struct session *session, struct error *err)
{
    if (!*session->storage.record.version.text || session->storage.record.revision)
        return true;
    AUTO_FREE char *key = record_key(session->key);
    struct store_version version;
    AUTO_JS json_object *record = record_read(session->services->store, key, &version, err);
    const char *workspace = lasting_fields_read(session_record_read(record).fields).workspace;
    if (workspace && *workspace)
        session->had_expired = true;
    return record;
}

static void find_checkpoint_time(struct storage *storage)
{
    int64_t at_ms = storage->log.head.header.at_ms;
    const char *at = checkpoint_read(storage->record.checkpoint).at;
    if (!at_ms && at)
        timestamp_parse(at, &at_ms);
    if (snapshot_log_is_damaged(&storage->log) || at_ms > storage->checkpoint_ms)
        storage->checkpoint_ms = at_ms;
}

bool session_resume(struct session *session, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    struct storage *storage = &session->storage;
    storage->is_log_open = false;
    AUTO_JS json_object *object = record_refresh(save, err);
    struct session_record record = session_record_read(object);
    if (!object || !save_open_log(save, err) || !catch_up(save, &record, err) ||
        !find_expired_record(session, err))
        return false;
    find_checkpoint_time(storage);
    if (snapshot_log_is_damaged(&storage->log) && storage->log.head.entry.seq) {
        pending_add_damage(session, "its latest entry is missing or corrupt");
        storage->needs_seal = true;
    }
    if (session->had_expired && session->workspace == WORKSPACE_NONE)
        pending_add_notice(
            session, "the session's files expired, as it was unused for longer than "
                     "retain_sec: it starts over with an empty workspace and no active skills");
    session->had_expired = false;
    return true;
}
