#include "worker/snapshot/restore.h"

#include <stdio.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/paths.h"
#include "worker/snapshot/base_image.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/repo.h"

#define RENEW_CLAIM_MS 1000
#define SUSPEND_LAYERS_MS 60000

/* A tree below both is restored in about the time that an overlay takes to mount. */
#define MIN_LAYER_BYTES (4 * MIB)
#define MIN_LAYER_ENTRIES 500

static void warn_of_left_out(json_object *warnings, const struct snapshot *snapshot)
{
    const json_object *left_out = snapshot->header.left_out;
    for (size_t i = 0; i < js_len(left_out); i++)
        js_pushf(warnings, "the snapshot could not hold %s", js_str_at(left_out, i));
}

static void warn_of_differences(json_object *warnings, struct restore_reply reply)
{
    if (reply.dropped_xattrs)
        js_pushf(warnings, "the sandbox's file system could not hold %lld extended attributes",
                 (long long)reply.dropped_xattrs);
    AUTO_JS json_object *paths = json_object_new_array();
    capture_copy_names(paths, reply.covered);
    for (size_t i = 0; i < js_len(paths); i++) {
        const char *path = js_str_at(paths, i);
        AUTO_FREE char *aside = path_set_aside(path);
        AUTO_FREE char *from = change_path_to_absolute(path);
        AUTO_FREE char *to = change_path_to_absolute(aside);
        js_pushf(warnings, "a mount now covers %s, so what was there is in %s", from, to);
    }
}

struct restore {
    struct context *context;
    struct sandbox *sandbox;
    const struct snapshot *from;
    const struct snapshot *to;
    json_object *warnings; /* may be NULL */
    bool is_preloaded;
    enum {
        ROOTFS_UNTOUCHED, /* the sandbox has it already, or cannot have one */
        ROOTFS_SENT,
        ROOTFS_DROPPED, /* the sandbox's next save removes it */
    } rootfs;
    int claim; /* on the layer that it makes, or -1 */
    int64_t renewed_ms;
    int64_t data_bytes;
    struct change_writer *writer;
};

/* A tree counts a file's bytes under one of its names, and relies on the guest to say which. */
static bool count_data(struct restore *self, const struct change *change, struct error *err)
{
    int64_t max_bytes = self->context->services->config->checkpoint_max_bytes;
    self->data_bytes += (int64_t)change->data.len;
    return self->data_bytes <= MAX(self->to->tree.bytes, max_bytes) ||
           error_set(err, ERROR_TOO_LARGE,
                     "the snapshot has more data than it says, and than checkpoint_max_bytes");
}

static bool send_change(void *arg, const struct change *change, struct error *err)
{
    struct restore *self = arg;
    if (change->kind == CHANGE_DATA && !count_data(self, change, err))
        return false;
    if (self->claim >= 0 && clock_ms() - self->renewed_ms >= RENEW_CLAIM_MS) {
        self->renewed_ms = clock_ms();
        futimens(self->claim, NULL);
    }
    return change_write(self->writer, change, err);
}

struct removals {
    struct change_writer *writer;
    char *last; /* the path that was removed last */
    bool has_failed;
    struct error *err;
};

static bool send_removal(void *arg, const struct tree_difference *difference)
{
    struct removals *self = arg;
    const char *path = difference->path + 1;
    if (difference->change != PATH_REMOVED || (self->last && path_below(path, self->last)))
        return true;
    mem_set(&self->last, path);
    self->has_failed =
        !change_write(self->writer, &(struct change){CHANGE_REMOVE, path}, self->err);
    return !self->has_failed;
}

/* Changes come in the order of their paths. Unless both trees fit at once, removals go ahead. */
static bool make_room(const struct restore *self, const struct repo *repo, struct error *err)
{
    const struct file_tree *from = &self->from->tree;
    const struct file_tree *to = &self->to->tree;
    struct sandbox_files both = {from->disk_bytes + to->disk_bytes, from->entries + to->entries};
    if (!from->entries || sandbox_files_fit(&both, self->sandbox->spec))
        return true;
    struct removals removals = {self->writer, .err = err};
    bool is_compared = file_tree_diff(repo, from, to, NULL, send_removal, &removals, err);
    free(removals.last);
    return is_compared && !removals.has_failed;
}

static bool send_changes(struct restore *self, struct error *err)
{
    struct repo repo = context_repo(self->context);
    repo.checks_store = true;
    struct change_sink sink = {send_change, self};
    return make_room(self, &repo, err) &&
           (self->rootfs == ROOTFS_SENT ? file_tree_send : file_tree_send_without_rootfs)(
               &repo, &self->from->tree, &self->to->tree, sink, err) &&
           change_write(self->writer, &(struct change){CHANGE_END}, err);
}

static bool send_files(struct restore self, struct error *err)
{
    AUTO_TRANSFER struct transfer transfer = {self.context, self.sandbox};
    AUTO_CHANGE_WRITER struct change_writer writer = {transfer_sink(&transfer)};
    self.writer = &writer;
    char new_name[CAPTURE_SIZE]; /* which no save has as its base, so the guest sends all */
    const char *capture = self.rootfs == ROOTFS_DROPPED ? token_make(new_name, sizeof new_name)
                                                        : snapshot_capture(self.to);
    json_object *request = GUEST_REQUEST(restore, .base = snapshot_capture(self.from),
                                         .capture = capture, .is_preloaded = self.is_preloaded);
    if (!transfer_open(&transfer, request, err) ||
        (!self.is_preloaded && !send_changes(&self, err)) ||
        !transfer_finish(&transfer, &writer.totals, err))
        return error_prefix(err, "restoring the workspace");
    if (self.warnings) {
        warn_of_left_out(self.warnings, self.to);
        warn_of_differences(self.warnings, restore_reply_read(transfer.reply));
    }
    return true;
}

bool restore_in_place(struct context *context, struct sandbox *sandbox, const struct snapshot *from,
                      const struct snapshot *to, json_object *warnings, struct error *err)
{
    return send_files((struct restore){context, sandbox, from, to, warnings, .claim = -1}, err);
}

static struct sandbox_files files_of(const struct snapshot *snapshot)
{
    struct sandbox_files files = {snapshot->tree.disk_bytes, snapshot->tree.entries};
    text_hex(files.digest, snapshot->tree.root.digest, DIGEST_BYTES);
    return files;
}

/* Only a fork makes a layer, as others of its tree are likely to follow. */
static enum layer_state find_layer(struct backend_instance *instance, const struct profile *profile,
                                   const char *tenant, const struct snapshot *snapshot)
{
    const struct layer_ops *layers = instance->backend->layers;
    struct sandbox_files files = files_of(snapshot);
    if (!layers || profile->root ||
        (files.disk_bytes < MIN_LAYER_BYTES && files.entries < MIN_LAYER_ENTRIES))
        return LAYER_UNAVAILABLE;
    enum layer_state state = layers->find(
        instance, &(struct sandbox_spec){.tenant = tenant, .files = files, .profile = profile});
    return state == LAYER_MISSING && !snapshot->header.origin ? LAYER_UNAVAILABLE : state;
}

bool restore_suits_warm_sandbox(struct backend_instance *instance, const char *tenant,
                                const struct snapshot *snapshot)
{
    struct sandbox_files files = files_of(snapshot);
    return !snapshot->tree.has_rootfs && sandbox_files_fit(&files, instance->profile) &&
           find_layer(instance, instance->profile, tenant, snapshot) == LAYER_UNAVAILABLE;
}

static void ignore_disconnect(void *arg)
{
    (void)arg;
}

/* An ordinary sandbox unpacks the tree, so that the worker never creates a tenant's paths. It
 * borrows the name of the one to come, under which the reaper finds it after a crash. */
static bool make_layer(struct restore restore, struct sandbox_owner owner, struct error *err)
{
    const char *name = restore.sandbox->name;
    struct backend_instance *instance = restore.sandbox->instance;
    struct sandbox *unpacker = sandbox_new(restore.sandbox->services, instance);
    snprintf(unpacker->name, sizeof unpacker->name, "%s", name);
    unpacker->spec = restore.sandbox->spec;
    unpacker->files = restore.sandbox->files;
    unpacker->files.mode = FILES_FOR_LAYER;
    owner.on_disconnect = ignore_disconnect;
    restore.sandbox = unpacker;
    restore.warnings = NULL;
    bool is_unpacked = sandbox_start(unpacker, &owner, err) && send_files(restore, err);
    sandbox_release(unpacker);
    CRASH_POINT("layer-unpacked");
    if (!is_unpacked || !instance->backend->layers->publish(instance, name, restore.claim, err))
        return false;
    log_info("unpacked %s for its forks to share", snapshot_id_of(restore.to->entry).text);
    return instance->backend->destroy(instance, name, err);
}

/* Sets *is_ready, unless the sandbox must do without. */
static bool await_layer(struct restore restore, const struct sandbox_owner *owner, bool *is_ready,
                        struct error *err)
{
    struct backend_instance *instance = restore.sandbox->instance;
    struct sandbox_spec spec = {.tenant = owner->tenant,
                                .files = restore.sandbox->files,
                                .profile = restore.sandbox->spec,
                                .may_continue = owner->may_continue,
                                .arg = owner->arg};
    AUTO_FD int claim = -1;
    enum layer_state state = find_layer(instance, spec.profile, owner->tenant, restore.to);
    if (state == LAYER_MISSING)
        state = instance->backend->layers->claim(instance, &spec, &claim);
    restore.claim = claim;
    *is_ready = state != LAYER_UNAVAILABLE;
    return state != LAYER_MISSING || make_layer(restore, *owner, err);
}

/* Whether an ordinary restore would fail in the same way. */
static bool is_final(const struct error *err)
{
    return err->code == ERROR_CANCELLED || err->code == ERROR_DAMAGED ||
           err->code == ERROR_STORE_FAILED || err->code == ERROR_TOO_LARGE ||
           err->code == ERROR_UNREACHABLE;
}

/* Leaves the sandbox as it was if it cannot have a layer. */
static bool try_start_on_layer(struct restore restore, const struct sandbox_owner *owner,
                               struct error *err)
{
    struct sandbox *sandbox = restore.sandbox;
    struct backend_instance *instance = sandbox->instance;
    bool is_ready;
    if (await_layer(restore, owner, &is_ready, err)) {
        sandbox->files.mode = is_ready ? FILES_FROM_LAYER : FILES_SENT;
        if (!is_ready || sandbox_start(sandbox, owner, err))
            return true;
    }
    if (is_final(err))
        return false;
    log_warning("forks get copies of their files for %d s, as sharing them failed: %s",
                SUSPEND_LAYERS_MS / 1000, err->message);
    instance->backend->layers->suspend(instance, owner->tenant, sandbox->files.digest,
                                       SUSPEND_LAYERS_MS);
    sandbox->files.mode = FILES_SENT;
    return instance->backend->destroy(instance, sandbox->name, err) ||
           error_reclassify(err, ERROR_SANDBOX_FAILED);
}

static bool start_on_pinned_image(const struct restore *restore, const struct sandbox_owner *owner,
                                  struct error *err)
{
    struct sandbox *sandbox = restore->sandbox;
    struct image_pin pin;
    sandbox->pin = base_image_find_pin(restore->to, sandbox->spec, &pin) ? &pin : NULL;
    bool is_started = sandbox_start(sandbox, owner, err);
    sandbox->pin = NULL;
    return is_started;
}

/* Decides what becomes of the snapshot's changes to the root file system. */
static bool plan_rootfs(struct restore *restore, struct error *err)
{
    const struct profile *profile = restore->sandbox->spec;
    struct base_image base = base_image_read(restore->to->header.base_image);
    struct image_pin pin;
    if (!profile->root) {
        js_pushf(restore->warnings,
                 "profile %s has no root, so the sandbox lacks the session's changes outside "
                 "/workspace and /tmp. They are kept for when it has root again",
                 profile->name);
        return true;
    }
    bool is_pinned = base_image_find_pin(restore->to, profile, &pin);
    bool matches = is_pinned;
    if (!is_pinned && !base_image_compare(restore->to, restore->sandbox, &matches, err))
        return false;
    restore->rootfs = matches ? ROOTFS_SENT : ROOTFS_DROPPED;
    if (!matches)
        js_pushf(restore->warnings,
                 "the session has another image now, so its changes outside /workspace and /tmp "
                 "were dropped. The snapshot %s has them, for profile %s",
                 snapshot_id_of(restore->to->entry).text,
                 base.profile ? base.profile : profile->name);
    else if (is_pinned && !text_equal(base.name, profile->image))
        js_pushf(restore->warnings,
                 "the session stays on the image %s, as it has changed files of that. To move it "
                 "to %s without those changes, configure it with that \"image\"",
                 base.name, profile->image);
    return true;
}

bool restore_new_sandbox(struct context *context, struct sandbox *sandbox,
                         const struct sandbox_owner *owner, const struct snapshot *snapshot,
                         json_object *warnings, struct error *err)
{
    const struct snapshot empty = {0};
    const struct backend *backend = sandbox->instance->backend;
    struct restore restore = {context, sandbox, &empty, snapshot, warnings, .claim = -1};
    sandbox->files = files_of(snapshot);
    if (sandbox->state == SANDBOX_NAMED && !try_start_on_layer(restore, owner, err))
        return false;
    if (sandbox->state == SANDBOX_NAMED && !start_on_pinned_image(&restore, owner, err))
        return false;
    if (snapshot->tree.has_rootfs && !plan_rootfs(&restore, err))
        return false;
    restore.is_preloaded = sandbox->files.mode == FILES_FROM_LAYER;
    if (snapshot->entry.seq && !send_files(restore, err))
        return false;
    return sandbox_files_fit(&sandbox->files, sandbox->spec) || !backend->limit_storage ||
           backend->limit_storage(sandbox->instance, sandbox->name, sandbox->spec->workspace_mb,
                                  err);
}
