#include "worker/snapshot/checkpoint.h"

#include <stdio.h>

#include "lib/fs/zstd_stream.h"
#include "lib/util/path.h"
#include "worker/snapshot/quota.h"

bool checkpoint_import(struct context *context, const json_object *checkpoint,
                       struct tree_editor *editor, struct error *err)
{
    const char *digest = checkpoint_read(checkpoint).digest;
    AUTO_FREE char *key = record_checkpoint_key(context->session_key, checkpoint);
    AUTO_BLOB struct blob_reader reader = {store_get(context->services->store, key, err)};
    snprintf(reader.id.text, sizeof reader.id.text, "%s", digest ? digest : "");
    AUTO_DECOMPRESSOR struct decompressor decompressor = {blob_source(&reader)};
    struct source tar = decompressor_source(&decompressor);
    if (reader.object && changes_from_tar(tar, path_base(WORKSPACE), tree_editor_sink(editor), err))
        return true;
    if (err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED || err->code == ERROR_CONFLICT)
        error_set(err, ERROR_STORE_FAILED,
                  "%s is %s: bring it back from a backup, or close the session to start it over",
                  key, err->code == ERROR_NOT_FOUND ? "missing from the blob store" : "damaged");
    return false;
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
