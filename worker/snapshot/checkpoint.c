#include "worker/snapshot/checkpoint.h"

#include <stdio.h>

#include "lib/fs/zstd_stream.h"
#include "lib/util/clock.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"
#include "proto/paths.h"
#include "worker/snapshot/quota.h"

#define QUOTA_STEP (16 * MIB)

void checkpoint_copy_names(json_object *to, const char *key, const json_object *names)
{
    for (size_t i = 0; i < js_len(names) && js_len(js_get(to, key)) < MAX_LISTED_NAMES; i++) {
        AUTO_FREE char *name = mem_printf("%.300s", js_str_at(names, i));
        AUTO_BUF struct buf text = {0};
        utf8_scrub(&text, bytes_of(name));
        js_push_str(js_array(to, key), buf_text(&text));
    }
}

bool checkpoint_is_same(const json_object *a, const json_object *b)
{
    return text_equal(checkpoint_read(a).token, checkpoint_read(b).token);
}

/* Compresses the guest's tar into `spool`, and counts its bytes. The worker never parses the tar:
 * only a guest will, in a sandbox of the same session. */
static bool receive(struct transfer *transfer, struct checkpoint_options options,
                    struct spool *spool, int64_t *bytes, struct error *err)
{
    struct services *services = transfer->context->services;
    struct source source = transfer_source(transfer);
    AUTO_COMPRESSOR struct compressor compressor = {spool_sink(spool)};
    int64_t previous_bytes = checkpoint_read(options.previous).bytes;
    struct bytes data;
    do {
        if (!source.read(source.arg, &data, err))
            return false;
        *bytes += (int64_t)data.len;
        if (*bytes > services->config->checkpoint_max_bytes)
            return error_set(
                err, ERROR_TOO_LARGE,
                "the workspace is over checkpoint_max_bytes, which is %lld: remove files from it",
                (long long)services->config->checkpoint_max_bytes);
        int64_t steps = spool->size / QUOTA_STEP;
        if (*bytes && !((spool->path || store_spool(services->store, spool, err)) &&
                        compressor_write(&compressor, data, err)))
            return false;
        bool is_check_due = options.checks_quota && (!data.len || spool->size / QUOTA_STEP > steps);
        if (is_check_due && spool->size > previous_bytes &&
            !quota_allows(transfer->context, spool->size - previous_bytes, err))
            return false;
    } while (data.len);
    return transfer_finish(transfer, NULL, err);
}

json_object *checkpoint_upload(struct context *context, struct sandbox *sandbox,
                               struct checkpoint_options options, bool *has_processes,
                               struct error *err)
{
    char at[TIMESTAMP_SIZE];
    timestamp_format(at, clock_wall_ms());
    struct checkpoint saved = checkpoint_read(options.previous);
    const char *unless = options.previous && *sandbox->stamp ? sandbox->stamp : saved.stamp;
    AUTO_SPOOL struct spool spool = {0};
    AUTO_TRANSFER struct transfer transfer = {context, sandbox};
    int64_t bytes = 0;
    if (!transfer_open(&transfer, GUEST_REQUEST(save, .unless = unless), err) ||
        !receive(&transfer, options, &spool, &bytes, err))
        return NULL;
    struct save_reply reply = save_reply_read(transfer.reply);
    if (bytes != MAX(reply.bytes, 0) || (!bytes && !options.previous)) {
        error_set(err, ERROR_SANDBOX_FAILED, "the guest did not send the workspace whole");
        return NULL;
    }
    *has_processes = js_len(reply.processes);

    char token[CHECKPOINT_TOKEN_DIGITS + 1];
    struct digest digest = bytes ? spool_digest(&spool) : (struct digest){0};
    if (bytes)
        saved = (struct checkpoint){.token = token_make(token, sizeof token),
                                    .digest = digest.text,
                                    .bytes = spool.size,
                                    .tar_bytes = bytes,
                                    .entries = MAX(reply.entries, 0)};
    AUTO_FREE char *stamp = mem_printf("%.60s", reply.stamp ? reply.stamp : "");
    saved.at = at;
    saved.stamp = stamp;
    saved.staged = options.staged;
    AUTO_JS json_object *checkpoint = checkpoint_write(&saved);
    if (!bytes)
        return STEAL(checkpoint);
    checkpoint_copy_names(checkpoint, "left_out", reply.left_out);
    AUTO_FREE char *key = record_checkpoint_key(context->session_key, checkpoint);
    if (!store_publish(context->services->store, key, &spool, err))
        return NULL;
    quota_count(context, spool.size);
    return STEAL(checkpoint);
}

void checkpoint_remove(struct context *context, const json_object *checkpoint)
{
    AUTO_FREE char *key = record_checkpoint_key(context->session_key, checkpoint);
    struct error failure;
    if (store_remove(context->services->store, key, &failure))
        quota_count(context, -checkpoint_read(checkpoint).bytes);
    else
        log_warning("%s is left to the garbage collector: %s", key, failure.message);
}

static bool send_checkpoint(struct transfer *transfer, const json_object *checkpoint,
                            struct error *err)
{
    const char *digest = checkpoint_read(checkpoint).digest;
    AUTO_FREE char *key = record_checkpoint_key(transfer->context->session_key, checkpoint);
    AUTO_BLOB struct blob_reader reader = {store_get(transfer->context->services->store, key, err)};
    snprintf(reader.id.text, sizeof reader.id.text, "%s", digest ? digest : "");
    if (reader.object && zstd_decompress(blob_source(&reader), transfer_sink(transfer), err))
        return true;
    if (err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED)
        error_set(err, ERROR_STORE_FAILED,
                  "%s is %s: bring it back from a backup, or close the session to start it over",
                  key, err->code == ERROR_DAMAGED ? "damaged" : "missing from the blob store");
    return false;
}

bool checkpoint_restore(struct context *context, struct sandbox *sandbox,
                        const json_object *checkpoint, json_object *warnings, struct error *err)
{
    struct checkpoint saved = checkpoint_read(checkpoint);
    struct tar_totals sent = {MAX(saved.entries, 0), saved.tar_bytes};
    AUTO_TRANSFER struct transfer transfer = {context, sandbox};
    if (!transfer_open(&transfer, GUEST_REQUEST(restore), err) ||
        !send_checkpoint(&transfer, checkpoint, err) || !transfer_finish(&transfer, &sent, err))
        return error_prefix(err, "restoring the workspace");

    /* Files that were moved away from a mount make the workspace differ from the checkpoint. */
    struct restore_reply reply = restore_reply_read(transfer.reply);
    snprintf(sandbox->stamp, sizeof sandbox->stamp, "%s",
             js_len(reply.covered) ? "moved"
             : reply.stamp         ? reply.stamp
                                   : "");
    for (size_t i = 0; i < js_len(saved.left_out); i++)
        js_pushf(warnings, "the checkpoint could not hold %s", js_str_at(saved.left_out, i));
    for (size_t i = 0; i < MIN(js_len(reply.covered), MAX_LISTED_NAMES); i++)
        js_pushf(warnings,
                 "a mount now covers %.300s, so what was there is in " WORKSPACE "/" DISPLACED_DIR
                 "/covered",
                 js_str_at(reply.covered, i));
    return true;
}
