/* The blocking part of a save: opening the log, and making its commits. */
#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/timestamp.h"
#include "lib/util/token.h"
#include "proto/paths.h"
#include "proto/signature.h"
#include "worker/session/private.h"
#include "worker/snapshot/base_image.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/checkpoint.h"
#include "worker/snapshot/quota.h"

#define MAX_CONFLICTS 8

json_object *save_fields(struct save *save)
{
    if (save->kind == SAVE_BY_TASK)
        js_replace(&save->fields, fields_of(save->session));
    return save->fields;
}

bool save_open_log(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    if (storage->is_log_open)
        return true;
    AUTO_JS json_object *record = storage->record.is_cached ? NULL : record_refresh(save, err);
    storage->is_log_open = storage->record.is_cached &&
                           snapshot_log_open(&storage->log, &save->repo, storage->record.log,
                                             storage->record.log_seq, err);
    return storage->is_log_open;
}

bool save_claim_log(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    while (!storage->log.id)
        storage->log.id = token_number();
    return storage->record.log == storage->log.id || record_save(save, err);
}

static bool check_fence(const struct save *save, struct error *err)
{
    return save->session->storage.log.head.header.fence <= save->session->fence ||
           SWITCHED_OFF("fencing") ||
           error_set(err, ERROR_STORE_FAILED,
                     "a later owner has written the session's log: unless the session has just "
                     "moved, Redis's clock has gone back, or two fleets share this store");
}

/* A task may have loaded the session, or changed its profile, since the view was copied. */
static const struct profile *profile_of(const struct save *save)
{
    const struct session *session = save->session;
    const struct profile *latest = save->kind == SAVE_BY_TASK
                                       ? config_profile(session->services->config, session->profile)
                                       : NULL;
    return latest ? latest : save->profile;
}

/* Adds what every entry has, and writes it. The log must have been claimed. */
static bool write_entry(struct save *save, struct commit commit, struct error *err)
{
    struct storage *storage = &save->session->storage;
    assert(storage->log.id);
    if (!check_fence(save, err) || !context_await_lease(save->context, err))
        return false;
    commit.header.session = save->context->subject.session;
    commit.header.fence = save->session->fence;
    const struct profile *profile = profile_of(save);
    commit.history_ms = (int64_t)(profile->history_sec * 1000);
    commit.history_bytes = profile->history_mb * MIB;
    *storage->same_as = '\0';
    if (!snapshot_log_commit(&storage->log, &save->repo, &commit, err))
        return false;
    CRASH_POINT("committed");
    save->has_committed = true;
    save->may_replace = false;
    storage->needs_seal = false;
    storage->checkpoint_ms = MAX(storage->checkpoint_ms, commit.header.at_ms);
    if (record_is_behind(storage))
        storage->record.is_stale = true;
    return true;
}

/* The same with the jobs that have ended since the last entry, and those that are running. */
static bool write_entry_with_jobs(struct save *save, struct commit commit, struct error *err)
{
    if (!save_claim_log(save, err))
        return false;
    struct snapshot_id id = snapshot_id_of(snapshot_log_next(&save->session->storage.log));
    AUTO_JS json_object *rows = js_copy(save->earlier_rows);
    for (size_t i = 0; i < js_len(save->own_rows); i++)
        json_object_array_add(rows, ledger_row_as_saved(js_at(save->own_rows, i),
                                                        commit.header.left_out ? NULL : id.text));
    commit.header.at_ms = clock_wall_ms();
    commit.header.job = save->job;
    commit.header.ledger = js_len(rows) ? rows : NULL;
    commit.header.running = js_len(save->running_rows) ? save->running_rows : NULL;
    if (commit.kind == COMMIT_APPEND && save->may_replace)
        commit.kind = COMMIT_REPLACE;
    if (!write_entry(save, commit, err))
        return false;
    save->has_logged_jobs = true;
    return true;
}

/* An entry with the head's state. Once it exists, every commit of an earlier owner fails. */
static bool seal(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    const struct snapshot *head = &storage->log.head;
    if (!save_claim_log(save, err))
        return false;
    for (int conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
        struct commit commit = {.header = head->header, .tree = head->tree};
        commit.header.job = NULL;
        commit.header.ledger = NULL;
        if (write_entry(save, commit, err))
            return true;
        if (err->code != ERROR_CONFLICT)
            return false;
    }
    return error_set(err, ERROR_STORE_FAILED, "an earlier owner keeps writing the session's log");
}

/* The session's profile, choices and skills, for a header. */
struct description {
    struct snapshot_header header;
    char *profile;
    json_object *choices;
    json_object *skills;
    json_object *staged;
    json_object *post_commit;
};

static void description_free(struct description *description)
{
    free(description->profile);
    json_object_put(description->choices);
    json_object_put(description->skills);
    json_object_put(description->staged);
    json_object_put(description->post_commit);
}

static void describe(struct description *self, struct save *save)
{
    struct session_fields fields = session_fields_read(save_fields(save));
    AUTO_JS json_object *staged = js_parse(bytes_of(fields.staged));
    self->profile = *fields.profile ? mem_strdup(fields.profile) : NULL;
    self->choices = js_parse(bytes_of(fields.choices));
    self->skills = js_parse(bytes_of(fields.skills));
    self->staged = js_sorted_keys(staged);
    self->post_commit =
        save->post_commit ? js_copy(save->post_commit) : js_parse(bytes_of(fields.post_commit));
    self->header = (struct snapshot_header){.profile = self->profile,
                                            .choices = self->choices,
                                            .skills = self->skills,
                                            .staged = self->staged,
                                            .post_commit = self->post_commit};
}

static bool import_checkpoint(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    if (!save_claim_log(save, err))
        return false;
    AUTO_JS json_object *object = js_copy(storage->record.checkpoint);
    AUTO_TREE_EDITOR struct tree_editor *editor =
        tree_editor_new(&save->repo, &storage->log.head.tree, snapshot_log_next(&storage->log),
                        (struct tree_limits){INT64_MAX, INT64_MAX});
    CLEANUP(description_free) struct description description = {0};
    describe(&description, save);
    struct commit commit = {.header = description.header, .editor = editor};
    struct checkpoint checkpoint = checkpoint_read(object);
    char capture[CAPTURE_SIZE];
    commit.header.capture = token_make(capture, sizeof capture);
    commit.header.staged = checkpoint.staged;
    commit.header.left_out = checkpoint.left_out;
    save->must_keep_head = true;
    timestamp_parse(checkpoint.at ? checkpoint.at : "", &commit.header.at_ms);
    return checkpoint_import(save->context, object, editor, err) &&
           tree_editor_finish(editor, &commit.tree, err) && write_entry(save, commit, err);
}

bool save_prepare(struct save *save, struct error *err)
{
    struct storage *storage = &save->session->storage;
    struct snapshot_log *log = &storage->log;
    if (!save_open_log(save, err))
        return false;
    bool is_unconfirmed = log->unconfirmed_entry.len;
    if (!snapshot_log_confirm(log, &save->repo, err) && err->code != ERROR_CONFLICT)
        return false;
    save->has_committed |= is_unconfirmed;
    save->may_replace &= !is_unconfirmed;
    if (storage->record.checkpoint && !log->last_seq)
        return import_checkpoint(save, err);
    return !storage->needs_seal || !log->head.entry.seq || seal(save, err);
}

static bool claim_log(void *save, struct error *err)
{
    return save_claim_log(save, err);
}

static bool has_same_items(json_object *a, json_object *b)
{
    return (!js_len(a) && !js_len(b)) || json_object_equal(a, b);
}

/* A fork of snap:empty gets the default profile, and no choices. */
static bool has_same_spec(const struct snapshot *head, const char *profile, json_object *choices)
{
    return has_same_items(choices, head->header.choices) &&
           text_equal(profile && *profile ? profile : DEFAULT_PROFILE,
                      head->header.profile ? head->header.profile : DEFAULT_PROFILE);
}

bool save_head_has_spec(struct save *save)
{
    struct session_fields fields = session_fields_read(save_fields(save));
    AUTO_JS json_object *choices = js_parse(bytes_of(fields.choices));
    return has_same_spec(&save->session->storage.log.head, fields.profile, choices);
}

static bool differs_from_head(const struct commit *commit, const struct snapshot *head)
{
    const struct snapshot_header *header = &commit->header;
    return !file_tree_is_same(&commit->tree, &head->tree) ||
           !text_equal(mount_signature(header->skills).text,
                       mount_signature(head->header.skills).text) ||
           !has_same_items(header->left_out, head->header.left_out) ||
           !json_object_equal(header->base_image, head->header.base_image) ||
           !has_same_spec(head, header->profile, header->choices);
}

/* The commit's packs are in the store already. The quota refuses only a workspace that has grown.
 */
static bool count_new_bytes(struct save *save, const struct commit *commit, struct error *err)
{
    int64_t bytes = tree_editor_added_bytes(commit->editor);
    bool has_grown = commit->tree.stored_bytes > save->session->storage.log.head.tree.stored_bytes;
    quota_count(save->context, bytes);
    if (!save->checks_quota || !has_grown || quota_allows(save->context, 0, err))
        return true;
    quota_count(save->context, -bytes);
    return false;
}

static bool try_save_changes(struct save *save, struct sandbox *sandbox, struct error *err)
{
    struct storage *storage = &save->session->storage;
    const struct snapshot *head = &storage->log.head;
    AUTO_CAPTURE struct capture capture = {.context = save->context,
                                           .sandbox = sandbox,
                                           .repo = &save->repo,
                                           .log = &storage->log,
                                           .same_as = *storage->same_as ? storage->same_as : NULL,
                                           .on_first_change = claim_log,
                                           .arg = save};
    if (sandbox && !capture_take(&capture, err))
        return false;
    CRASH_POINT("captured");
    save->has_writers = capture.has_writers;

    CLEANUP(description_free) struct description description = {0};
    describe(&description, save);
    struct commit commit = {.header = description.header,
                            .tree = sandbox ? capture.tree : head->tree,
                            .editor = capture.editor};
    commit.header.capture = sandbox ? capture.name : head->header.capture;
    commit.header.left_out = sandbox ? capture.left_out : head->header.left_out;
    if (!sandbox) {
        commit.header.staged = head->header.staged;
        commit.header.post_commit = head->header.post_commit;
    }
    if (file_tree_is_same(&commit.tree, &head->tree))
        commit.header.origin = head->header.origin;
    AUTO_JS json_object *image = NULL;
    if (commit.tree.has_rootfs && capture.has_root &&
        !(image = base_image_describe(sandbox, head, commit.header.choices, err)))
        return false;
    if (commit.tree.has_rootfs)
        commit.header.base_image = image ? image : head->header.base_image;
    if (!save->must_commit && !snapshot_log_is_damaged(&storage->log) &&
        !differs_from_head(&commit, head)) {
        bool is_new = sandbox && !text_equal(capture.name, snapshot_capture(head));
        if (is_new)
            snprintf(storage->same_as, sizeof storage->same_as, "%s", capture.name);
        return true;
    }
    if (capture.editor && !count_new_bytes(save, &commit, err))
        return false;
    save->may_have_saved_files = sandbox;
    saver_update_running(save);
    return write_entry_with_jobs(save, commit, err);
}

bool save_changes(struct save *save, struct sandbox *sandbox, struct error *err)
{
    const struct snapshot_log *log = &save->session->storage.log;
    for (int conflicts = 0; save_prepare(save, err); conflicts++) {
        if (!sandbox && log->last_seq && !log->head.entry.seq)
            return error_set(err, ERROR_STORE_FAILED,
                             "none of the session's snapshots is readable");
        save->is_complete = try_save_changes(save, sandbox, err);
        if (save->is_complete)
            return true;
        if (err->code != ERROR_CONFLICT || conflicts == MAX_CONFLICTS)
            break;
        save->may_replace = false;
    }
    if (err->code == ERROR_CONFLICT)
        err->code = ERROR_STORE_FAILED;
    return false;
}

/* For a commit that a job asks for, and that must not take effect if the job fails. */
static bool commit_or_abandon(struct save *save, struct commit commit, struct error *err)
{
    struct storage *storage = &save->session->storage;
    struct snapshot_log *log = &storage->log;
    save->must_keep_head = true;
    commit.header.profile = save->session->profile;
    commit.header.choices =
        js_len(save->session->choices.spec) ? save->session->choices.spec : NULL;
    if (write_entry_with_jobs(save, commit, err))
        return true;
    if (err->code == ERROR_CONFLICT)
        return error_set(err, ERROR_STORE_FAILED,
                         "another worker has just written the session's log");
    bool is_unclear = log->unconfirmed_entry.len && err->code != ERROR_DISK_FULL;
    snapshot_log_abandon(log);
    storage->needs_seal |= is_unclear;
    return is_unclear &&
           error_prefix(err, "the store did not confirm the change, which may yet take "
                             "effect: send the job again under a new id");
}

bool save_snapshot(struct save *save, const struct snapshot *source, json_object *skills,
                   struct error *err)
{
    struct commit commit = {.header = source->header, .tree = source->tree, .kind = COMMIT_RESTORE};
    commit.header.skills = skills;
    if (source->entry.log != save->session->storage.log.id && source->tree.entries)
        commit.header.origin = source->header.id;
    return commit_or_abandon(save, commit, err);
}

bool save_unpin_image(struct save *save, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot head = {0};
    snapshot_copy(&head, &save->session->storage.log.head);
    AUTO_JS json_object *image = base_image_with_pin(&head, false);
    struct commit commit = {.header = head.header, .tree = head.tree};
    commit.header.base_image = image;
    return commit_or_abandon(save, commit, err);
}

bool save_purge(struct save *save, struct error *err)
{
    const struct snapshot_log *log = &save->session->storage.log;
    AUTO_SNAPSHOT struct snapshot head = {0};
    snapshot_copy(&head, &log->head);
    struct commit commit = {.header = head.header, .tree = head.tree, .kind = COMMIT_PURGE};
    if (save->session->sandbox)
        return commit_or_abandon(save, commit, err);

    AUTO_TREE_EDITOR struct tree_editor *editor =
        tree_editor_new(&save->repo, &head.tree, snapshot_log_next(log),
                        (struct tree_limits){INT64_MAX, INT64_MAX});
    struct change_sink sink = tree_editor_sink(editor);
    const char *output = WORKSPACE "/" OUTPUT_DIR;
    if (!sink.take(sink.arg, &(struct change){CHANGE_REMOVE, output + 1}, err) ||
        !tree_editor_finish(editor, &commit.tree, err))
        return false;
    char capture[CAPTURE_SIZE];
    commit.header.capture = token_make(capture, sizeof capture);
    commit.editor = editor;
    if (!file_tree_is_same(&commit.tree, &head.tree))
        commit.header.origin = NULL;
    return commit_or_abandon(save, commit, err);
}
