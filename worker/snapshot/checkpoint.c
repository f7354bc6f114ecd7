#include "worker/snapshot/checkpoint.h"

#include <stdio.h>

#include "lib/fs/zstd_stream.h"
#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"
#include "worker/daemon/metrics.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/lifecycle.h"
#include "worker/session/reconcile.h"
#include "worker/session/record.h"
#include "worker/session/redis_fields.h"
#include "worker/snapshot/quota.h"

#define MAX_CUTS 3
#define MAX_NAMES 32
#define QUOTA_STEP (16 * MIB)

/* Appends a bounded copy of a list that the guest sent. */
static void copy_list(json_object *to, const char *key, const json_object *list)
{
    for (size_t i = 0; i < js_len(list) && js_len(js_get(to, key)) < MAX_NAMES; i++) {
        AUTO_FREE char *item = mem_printf("%.300s", js_str_at(list, i));
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, bytes_of(item));
        js_push_str(js_array(to, key), buf_text(&text));
    }
}

/* Only a checkpoint that a job asks for is refused, and only for growing: it replaces the last. */
static bool fits_quota(struct work *work, const struct spool *spool, struct error *err)
{
    int64_t growth = spool->size - js_int(work->session->record.checkpoint, "bytes", 0);
    return !text_equal(js_str(work->job, "op"), "checkpoint") || growth <= 0 ||
           quota_allows(work, growth, err);
}

/* The worker never parses the tar: only a guest will, in a sandbox of the same session. */
static json_object *receive(struct work *work, struct spool *spool, int64_t *bytes,
                            struct error *err)
{
    AUTO_JS json_object *request = request_new("save");
    if (work->session->record.checkpoint)
        js_set_str(request, "unless",
                   *work->session->sandbox->stamp
                       ? work->session->sandbox->stamp
                       : js_str(work->session->record.checkpoint, "stamp"));
    AUTO_TRANSFER struct transfer transfer = {0};
    if (!transfer_open(&transfer, work, request, bytes_of(""), err))
        return NULL;

    struct source source = transfer_source(&transfer);
    AUTO_SQUEEZER struct squeezer squeezer = {spool_sink(spool)};
    int64_t most = work->worker->config->checkpoint_max_bytes;
    struct bytes data;
    do {
        if (!source.read(source.arg, &data, err))
            return NULL;
        *bytes += (int64_t)data.len;
        if (*bytes > most) {
            error_set(
                err, ERROR_TOO_LARGE,
                "the workspace is over checkpoint_max_bytes, which is %lld: remove files from it",
                (long long)most);
            return NULL;
        }
        int64_t steps = spool->size / QUOTA_STEP;
        if (*bytes && !((spool->path || store_spool(work->worker->store, spool, err)) &&
                        squeezer_write(&squeezer, data, err)))
            return NULL;
        if ((!data.len || spool->size / QUOTA_STEP > steps) && !fits_quota(work, spool, err))
            return NULL;
    } while (data.len);
    return json_object_get(transfer_finish(&transfer, NULL, err));
}

/* Returns a new description of the workspace's checkpoint, which may be the one that it had. */
static json_object *pack(struct work *work, bool *has_processes, struct error *err)
{
    struct session *session = work->session;
    char text[TIMESTAMP_SIZE];
    timestamp_format(text, clock_wall_ms());
    AUTO_SPOOL struct spool spool = {0};
    int64_t bytes = 0;
    AUTO_JS json_object *reply = receive(work, &spool, &bytes, err);
    if (!reply)
        return NULL;
    if (bytes != js_int(reply, "bytes", 0) || (!bytes && !session->record.checkpoint)) {
        error_set(err, ERROR_SANDBOX_FAILED, "the guest did not send the workspace whole");
        return NULL;
    }
    *has_processes = js_len(js_get(reply, "processes"));

    AUTO_JS json_object *checkpoint =
        bytes ? json_object_new_object() : js_copy(session->record.checkpoint);
    js_set_str(checkpoint, "at", text);
    js_setf(checkpoint, "stamp", "%.60s", js_str_or(reply, "stamp", ""));
    js_set(checkpoint, "staged", js_sorted_keys(session->staged));
    if (!bytes)
        return STEAL(checkpoint);
    js_set_str(checkpoint, "token", token_make(text, CHECKPOINT_TOKEN_DIGITS + 1));
    js_set_str(checkpoint, "digest", spool_digest(&spool).text);
    js_set_int(checkpoint, "bytes", spool.size);
    js_set_int(checkpoint, "tar_bytes", bytes);
    js_set_int(checkpoint, "entries", js_int(reply, "entries", 0));
    copy_list(checkpoint, "left_out", js_get(reply, "left_out"));
    AUTO_FREE char *key = record_checkpoint_key(session->key, checkpoint);
    if (!store_publish(work->worker->store, key, &spool, err))
        return NULL;
    quota_count(work, spool.size);
    return STEAL(checkpoint);
}

static bool halt(struct work *work, struct error *err)
{
    AUTO_JS json_object *request = request_new("halt");
    AUTO_JS json_object *reply = guest_ask(work, request, err);
    copy_list(work->session->news, "processes_lost", js_get(reply, "processes"));
    work->session->dirty = true;
    return reply;
}

/* Else each try would leave the disk fuller. A write that failed may yet have happened. */
static void take_back(struct work *work, const json_object *checkpoint)
{
    struct session *session = work->session;
    struct error ignored;
    session->record.is_read = false;
    if (record_know(work, &ignored) &&
        !text_equal(js_str(checkpoint, "token"), js_str(session->record.checkpoint, "token")))
        record_remove_checkpoint(work, checkpoint);
}

static bool try_save(struct work *work, bool is_last, struct error *err)
{
    struct session *session = work->session;
    bool has_processes = false;
    AUTO_JS json_object *checkpoint = NULL;
    if (!record_know(work, err) || (is_last && !halt(work, err)) ||
        !(checkpoint = pack(work, &has_processes, err)))
        return false;
    CRASH_POINT("packed");

    /* A periodic one that finds no change leaves the store alone. */
    bool is_news =
        is_last || work->job || session->record.is_due ||
        !text_equal(js_str(checkpoint, "token"), js_str(session->record.checkpoint, "token"));
    session->workspace = is_last ? WORKSPACE_SAVED : WORKSPACE_LIVE;
    bool saved = !is_news || record_save_with(work, checkpoint, err);
    session->workspace = WORKSPACE_LIVE; /* for as long as there is a sandbox */
    if (!saved && err->code == ERROR_DISK_FULL)
        take_back(work, checkpoint);
    if (!saved)
        return false;
    snprintf(session->sandbox->stamp, sizeof session->sandbox->stamp, "%s",
             js_str(checkpoint, "stamp"));
    session->unsaved_ms = has_processes ? clock_ms() : 0;
    return true;
}

static bool save(struct work *work, bool is_last, struct error *err)
{
    for (int cuts = 0; upkeep_mend(work); cuts++) {
        bool is_saved = try_save(work, is_last, err);
        if (is_saved || !(work->cancelled || work->session->dropped))
            meter_count_checkpoint(work->worker->meter, is_saved);
        if (is_saved)
            break;
        if (err->code != ERROR_CHANNEL_LOST || cuts >= MAX_CUTS)
            return error_prefix(err, "taking a checkpoint");
    }
    return true;
}

bool checkpoint_take(struct work *work, struct error *err)
{
    return save(work, false, err) && (!work->session->dirty || fields_store(work, err));
}

bool checkpoint_hibernate(struct work *work, struct error *err)
{
    return save(work, true, err) && upkeep_discard(work, err);
}

static bool send_checkpoint(struct work *work, struct transfer *transfer, struct error *err)
{
    const json_object *checkpoint = work->session->record.checkpoint;
    AUTO_FREE char *key = record_checkpoint_key(work->session->key, checkpoint);
    AUTO_BLOB struct blob_reader reader = {store_get(work->worker->store, key, err)};
    snprintf(reader.id.text, sizeof reader.id.text, "%s", js_str_or(checkpoint, "digest", ""));
    if (reader.object && unsqueeze(blob_source(&reader), transfer_sink(transfer), err))
        return true;
    if (err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED)
        error_set(err, ERROR_STORE_FAILED,
                  "%s is %s: bring it back from a backup, or close the session to start it over",
                  key, err->code == ERROR_DAMAGED ? "damaged" : "missing from the blob store");
    return false;
}

bool checkpoint_restore(struct work *work, struct error *err)
{
    struct session *session = work->session;
    const json_object *checkpoint = session->record.checkpoint;
    struct tar_totals sent = {js_int(checkpoint, "entries", 0), js_int(checkpoint, "tar_bytes", 0)};
    AUTO_JS json_object *request = request_new("restore");
    AUTO_TRANSFER struct transfer transfer = {0};
    json_object *reply = transfer_open(&transfer, work, request, bytes_of(""), err) &&
                                 send_checkpoint(work, &transfer, err)
                             ? transfer_finish(&transfer, &sent, err)
                             : NULL;
    if (!reply)
        return error_prefix(err, "restoring the workspace");

    snprintf(session->sandbox->stamp, sizeof session->sandbox->stamp, "%s",
             js_len(js_get(reply, "covered")) ? "moved" : js_str_or(reply, "stamp", ""));
    for (size_t i = 0; i < js_len(js_get(checkpoint, "staged")); i++)
        converge_doubt(session, js_str_at(js_get(checkpoint, "staged"), i));
    for (size_t i = 0; i < js_len(js_get(checkpoint, "left_out")); i++)
        js_pushf(js_array(session->news, "warnings"), "the checkpoint could not hold %s",
                 js_str_at(js_get(checkpoint, "left_out"), i));
    for (size_t i = 0; i < MIN(js_len(js_get(reply, "covered")), MAX_NAMES); i++)
        js_pushf(js_array(session->news, "warnings"),
                 "a mount now covers %.300s, so what was there is in " WORKSPACE "/" DISPLACED_DIR
                 "/covered",
                 js_str_at(js_get(reply, "covered"), i));
    return true;
}
