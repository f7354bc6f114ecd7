#include "worker/snapshot/restore.h"

#include "proto/paths.h"
#include "worker/snapshot/repo.h"

#define MAX_LISTED_NAMES 32

static void add_warnings(json_object *warnings, const struct snapshot *snapshot,
                         const json_object *covered)
{
    const json_object *left_out = snapshot->header.left_out;
    for (size_t i = 0; i < js_len(left_out); i++)
        js_pushf(warnings, "the snapshot could not hold %s", js_str_at(left_out, i));
    for (size_t i = 0; i < MIN(js_len(covered), MAX_LISTED_NAMES); i++)
        js_pushf(warnings,
                 "a mount now covers %.300s, so what was there is in " WORKSPACE "/" DISPLACED_DIR
                 "/covered",
                 js_str_at(covered, i));
}

bool restore_in_place(struct context *context, struct sandbox *sandbox, const struct snapshot *from,
                      const struct snapshot *to, json_object *warnings, struct error *err)
{
    struct repo repo = context_repo(context);
    AUTO_TRANSFER struct transfer transfer = {context, sandbox};
    AUTO_CHANGE_WRITER struct change_writer writer = {transfer_sink(&transfer)};
    json_object *request =
        GUEST_REQUEST(restore, .base = snapshot_capture(from), .capture = snapshot_capture(to));
    if (!transfer_open(&transfer, request, err) ||
        !file_tree_send(&repo, &from->tree, &to->tree, change_writer_sink(&writer), err) ||
        !change_write(&writer, &(struct change){CHANGE_END}, err) ||
        !transfer_finish(&transfer, &writer.totals, err))
        return error_prefix(err, "restoring the workspace");
    add_warnings(warnings, to, restore_reply_read(transfer.reply).covered);
    return true;
}

bool restore_suits_warm_sandbox(const struct backend_instance *instance,
                                const struct snapshot *snapshot)
{
    int64_t limit = instance->profile->workspace_mb * MIB;
    return !limit || snapshot->tree.disk_bytes < limit / 2;
}

bool restore_new_sandbox(struct context *context, struct sandbox *sandbox,
                         const struct sandbox_owner *owner, const struct snapshot *snapshot,
                         json_object *warnings, struct error *err)
{
    sandbox->files = (struct sandbox_files){snapshot->tree.disk_bytes, snapshot->tree.entries};
    if (sandbox->state == SANDBOX_NAMED && !sandbox_start(sandbox, owner, err))
        return false;
    return !snapshot->entry.seq ||
           restore_in_place(context, sandbox, &(struct snapshot){0}, snapshot, warnings, err);
}
