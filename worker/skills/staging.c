#include "worker/skills/staging.h"

#include "proto/result.h"
#include "proto/signature.h"
#include "worker/skills/entry.h"

void mounts_reset_active(struct skill_mounts *mounts, json_object *active)
{
    js_replace(&mounts->active, active ? active : json_object_new_object());
    mounts->active_signature = mount_signature(mounts->active);
}

void mounts_reset_staged(struct skill_mounts *mounts, json_object *staged)
{
    js_replace(&mounts->staged, staged ? staged : json_object_new_object());
    mounts->staged_signature = mount_signature(mounts->staged);
}

/* Takes over `value`. NULL removes the skill. Returns the new signature. */
static struct digest set_skill(json_object *skills, const char *skill, json_object *value)
{
    if (value)
        js_set(skills, skill, value);
    else
        js_remove(skills, skill);
    return mount_signature(skills);
}

void mounts_set_active(struct skill_mounts *mounts, const char *skill, json_object *entry)
{
    json_object *copy = js_copy(entry);
    if (copy)
        js_remove(copy, "aliases"); /* the catalog's latest aliases apply */
    mounts->active_signature = set_skill(mounts->active, skill, copy);
}

void mounts_invalidate(struct skill_mounts *mounts, const char *skill)
{
    mounts->staged_signature = set_skill(mounts->staged, skill, json_object_new_object());
}

bool mounts_are_in_sync(const struct skill_mounts *mounts)
{
    return text_equal(mounts->active_signature.text, mounts->staged_signature.text);
}

bool skill_store_error(const char *skill, struct error *err)
{
    if (err->code != ERROR_NOT_FOUND && err->code != ERROR_DAMAGED)
        return false;
    return error_set(err, ERROR_STORE_FAILED,
                     "the blob store's copy of skill %s is %s: register it again", skill,
                     err->code == ERROR_DAMAGED ? "damaged" : "missing");
}

static void report_displaced(struct staging *staging, const char *skill, const char *path)
{
    if (!path)
        return;
    js_setf(staging->outcome, "displaced_path", "%.1000s", path);
    outcome_warn(staging->outcome, "the edited copy of skill %s was moved to %.1000s", skill, path);
}

/* The guest publishes a tree only after END, which is never sent for a damaged package. */
static bool send_package(struct staging *staging, const char *skill, struct skill_entry entry,
                         bool only_missing, struct error *err)
{
    AUTO_BLOB struct blob_reader package = {0};
    AUTO_TRANSFER struct transfer transfer = {staging->context, staging->sandbox};
    struct stage_request request = {
        .skill = skill, .digest = entry.digest, .complete = only_missing};
    if (!blob_open(&package, context_blob_dir(staging->context, BLOB_DIR_SKILLS), entry.package,
                   err) ||
        !transfer_open(&transfer, GUEST_REQUEST_FROM(stage, &request), err) ||
        !blob_copy(&package, transfer_sink(&transfer), err))
        return skill_store_error(skill, err);

    struct tar_totals sent = {entry.entries, package.offset};
    if (!transfer_finish(&transfer, &sent, err))
        return error_prefix(err, "staging skill %s", skill);
    struct stage_reply reply = stage_reply_read(transfer.reply);
    staging->sent_bytes += sent.bytes;
    report_displaced(staging, skill, reply.displaced_path);
    if (only_missing)
        outcome_warn(staging->outcome, "%lld missing files of skill %s were brought back",
                     (long long)reply.restored, skill);
    return true;
}

static bool stage(struct staging *staging, const char *skill, struct error *err)
{
    struct skill_mounts *mounts = staging->mounts;
    struct skill_entry entry = skill_entry_read(js_get(mounts->active, skill));
    AUTO_JS json_object *reply = NULL;
    if (!staging->sandbox->is_pristine &&
        !(reply = guest_call(staging->context, staging->sandbox,
                             GUEST_REQUEST(inspect, .skill = skill, .doc = entry.doc), err)))
        return false;

    struct inspect_reply copy = inspect_reply_read(reply);
    bool is_same = copy.present && text_equal(copy.digest, entry.digest);
    mounts_invalidate(mounts, skill); /* in case what follows fails half-way */
    if (!(is_same && copy.complete) && !send_package(staging, skill, entry, is_same, err))
        return false;
    struct staged_skill staged = {.digest = entry.digest, .modified = is_same && copy.modified};
    mounts->staged_signature = set_skill(mounts->staged, skill, staged_skill_write(&staged));
    return true;
}

static bool unstage(struct staging *staging, const char *skill, struct error *err)
{
    AUTO_JS json_object *reply =
        guest_call(staging->context, staging->sandbox, GUEST_REQUEST(unstage, .skill = skill), err);
    if (!reply)
        return error_prefix(err, "removing skill %s", skill);
    report_displaced(staging, skill, unstage_reply_read(reply).displaced_path);
    staging->mounts->staged_signature = set_skill(staging->mounts->staged, skill, NULL);
    return true;
}

bool staging_sync(struct staging *staging, struct error *err)
{
    AUTO_JS json_object *add = NULL;
    AUTO_JS json_object *remove = NULL;
    mount_difference(staging->mounts->active, staging->mounts->staged, &add, &remove);
    for (size_t i = 0; i < js_len(remove); i++)
        if (!unstage(staging, js_str_at(remove, i), err))
            return false;
    for (size_t i = 0; i < js_len(add); i++)
        if (!stage(staging, js_str_at(add, i), err))
            return false;
    return true;
}
