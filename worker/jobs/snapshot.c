/* The snapshot job. */
#include <stdio.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/digest.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "proto/paths.h"
#include "worker/jobs/handlers.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/quota.h"
#include "worker/snapshot/repo.h"

#define DEFAULT_SNAPSHOTS 100 /* each is a request to the store */
#define MAX_SNAPSHOTS 1000
#define DEFAULT_CHANGES 1000
#define MAX_CHANGES 20000
#define OUTCOME_ROOM 512 /* for the fields around a page */
#define DIFF_TAG_DIGITS 8

/* Returns false. Damage has no error code of its own in results. */
static bool fail_in_store(struct error *err)
{
    if (err->code == ERROR_DAMAGED)
        err->code = ERROR_STORE_FAILED;
    return false;
}

static bool fail_cursor(const char *listing, struct error *err)
{
    return error_set(err, ERROR_INVALID_JOB,
                     "\"cursor\" is not a \"next_cursor\" of %s: leave it out to start again",
                     listing);
}

struct page {
    struct job_run *job;
    json_object *items; /* in the outcome */
    size_t limit;
    size_t room;
};

static struct page page_open(struct job_run *job, const char *field, int64_t limit)
{
    return (struct page){.job = job,
                         .items = js_array(job->outcome, field),
                         .limit = (size_t)limit,
                         .room = job_result_room(job) - OUTCOME_ROOM};
}

/* Takes over `item`. False if the page is full, where `cursor_bytes` must stay free. */
static bool page_add(struct page *page, json_object *item, size_t cursor_bytes)
{
    size_t size = js_size(item) + 1;
    if (js_len(page->items) >= page->limit || size + cursor_bytes > page->room) {
        json_object_put(item);
        return false;
    }
    page->room -= size;
    json_object_array_add(page->items, item);
    return true;
}

static json_object *describe(const struct snapshot *snapshot, const char *name)
{
    char at[TIMESTAMP_SIZE];
    json_object *item = json_object_new_object();
    js_set_str(item, "id", snapshot_id_of(snapshot->entry).text);
    if (name)
        js_set_str(item, "name", name);
    js_set_str(item, "at", timestamp_format(at, snapshot->header.at_ms));
    if (snapshot->header.session)
        js_set_str(item, "session", snapshot->header.session);
    if (snapshot->header.job)
        js_set_str(item, "job", snapshot->header.job);
    js_set_int(item, "entries", snapshot->tree.entries);
    js_set_int(item, "bytes", snapshot->tree.bytes);
    return item;
}

/* The cursor is the id of the next page's first snapshot. That of this page's last would not do, as
 * a later save may replace it. */
static bool add_history_entry(void *arg, const struct snapshot *snapshot)
{
    struct page *page = arg;
    if (page_add(page, describe(snapshot, NULL), sizeof(struct snapshot_id)))
        return true;
    js_set_str(page->job->outcome, "next_cursor", snapshot_id_of(snapshot->entry).text);
    return false;
}

static void warn_of_gap(void *arg, struct pack_id entry, const struct error *cause)
{
    const struct page *page = arg;
    job_warn(page->job, "snapshot %s is left out: %s", snapshot_id_of(entry).text, cause->message);
}

static bool list_history(struct page *page, const struct repo *repo, const char *cursor,
                         struct error *err)
{
    AUTO_JS json_object *object = history_read_record(repo, page->job->spec.common.session, err);
    struct session_record record = session_record_read(object);
    AUTO_SNAPSHOT struct snapshot last = {0};
    if (!object || !history_load_last(&last, repo, &record, warn_of_gap, page, err))
        return false;
    struct pack_id first = {0};
    if (cursor && (!snapshot_id_parse(cursor, &first) || !first.seq ||
                   first.log != last.entry.log || first.seq > last.entry.seq))
        return fail_cursor("this session's history", err);
    struct history_walk walk = {
        .first_seq = first.seq, .visit = add_history_entry, .on_gap = warn_of_gap, .arg = page};
    return history_walk(repo, &last, walk, err);
}

/* The cursor is the last name of the page before. */
static bool list_names(struct page *page, const struct repo *repo, const char *cursor,
                       struct error *err)
{
    if (cursor && !text_is_word(cursor))
        return fail_cursor("the named snapshots", err);
    AUTO_JS json_object *names = names_page(repo, cursor ? cursor : "", page->limit + 1, err);
    if (!names)
        return false;
    size_t done = 0;
    for (; done < MIN(js_len(names), page->limit); done++) {
        const char *name = js_str_at(names, done);
        AUTO_SNAPSHOT struct snapshot snapshot = {0};
        if (name_load(&snapshot, repo, name, err)) {
            if (!page_add(page, describe(&snapshot, name), WORD_MAX))
                break;
        } else if (err->code == ERROR_DAMAGED) {
            job_warn(page->job, "snapshot \"%s\" is left out: %s", name, err->message);
        } else if (err->code != ERROR_NOT_FOUND) {
            return false;
        }
    }
    if (done < js_len(names))
        js_set_str(page->job->outcome, "next_cursor", js_str_at(names, done - 1));
    return true;
}

static const char *cursor_or_null(const char *cursor)
{
    return cursor && *cursor ? cursor : NULL;
}

/* A job that fails has no part of a page. */
static bool page_close(struct page *page, const char *field, bool is_filled, struct error *err)
{
    if (is_filled)
        return true;
    js_remove(page->job->outcome, field);
    return fail_in_store(err);
}

static bool list_snapshots(struct job_run *job, struct error *err)
{
    const struct snapshot_list_job *spec = &job->spec.as.snapshot_list;
    struct repo repo = context_repo(&job->context);
    struct page page = page_open(job, "snapshots",
                                 spec->limit ? MIN(spec->limit, MAX_SNAPSHOTS) : DEFAULT_SNAPSHOTS);
    const char *cursor = cursor_or_null(spec->cursor);
    bool is_filled = job->spec.common.session ? list_history(&page, &repo, cursor, err)
                                              : list_names(&page, &repo, cursor, err);
    return page_close(&page, "snapshots", is_filled, err);
}

/* A diff's cursor is a tag of the two trees, and then the last path of the page before in base64.
 * The tag shows when a name has been replaced between two pages. */
struct diff {
    struct page page;
    char tag[DIFF_TAG_DIGITS + 1];
    char *last_path;
    bool is_full;
};

static void diff_free(struct diff *diff)
{
    free(diff->last_path);
}

static void set_tag(struct diff *diff, const struct file_tree *from, const struct file_tree *to)
{
    AUTO_HASHER struct hasher hasher = {0};
    hasher_add(&hasher, from->root.digest, sizeof from->root.digest);
    hasher_add(&hasher, to->root.digest, sizeof to->root.digest);
    snprintf(diff->tag, sizeof diff->tag, "%.*s", DIFF_TAG_DIGITS,
             digest_hex(hasher_finish(&hasher).text));
}

static char *make_diff_cursor(const struct diff *diff, const char *path)
{
    AUTO_BUF struct buf cursor = {0};
    buf_add_text(&cursor, diff->tag);
    base64_encode(&cursor, bytes_of(path));
    return buf_steal(&cursor);
}

static bool read_diff_cursor(const struct diff *diff, const char *cursor, struct buf *path,
                             struct error *err)
{
    if (text_starts(cursor, diff->tag) &&
        base64_decode(path, bytes_of(cursor + DIFF_TAG_DIGITS), err) && *buf_text(path) == '/' &&
        strlen(buf_text(path)) == path->len)
        return true;
    return fail_cursor("a diff of these two snapshots", err);
}

static bool is_bookkeeping(const char *path)
{
    return text_equal(path, WORKSPACE "/" OWN_DIR) || text_starts(path, WORKSPACE "/" OWN_DIR "/");
}

static bool add_change(void *arg, const struct tree_difference *difference)
{
    static const char *const changes[] = {
        [PATH_ADDED] = "added", [PATH_CHANGED] = "changed", [PATH_REMOVED] = "removed"};
    struct diff *diff = arg;
    if (is_bookkeeping(difference->path))
        return true;
    AUTO_BUF struct buf path = {0};
    utf8_scrub(&path, bytes_of(difference->path));
    json_object *item = json_object_new_object();
    js_set_bytes(item, "path", buf_bytes(&path));
    js_set_str(item, "change", changes[difference->change]);
    js_set_int(item, "size", difference->size);
    AUTO_FREE char *cursor = make_diff_cursor(diff, difference->path);
    diff->is_full = !page_add(&diff->page, item, strlen(cursor));
    if (!diff->is_full)
        mem_set(&diff->last_path, difference->path);
    return !diff->is_full;
}

static bool fill_diff(struct diff *diff, const struct snapshot_diff_job *spec, struct error *err)
{
    struct job_run *job = diff->page.job;
    struct repo repo = context_repo(&job->context);
    AUTO_SNAPSHOT struct snapshot from = {0};
    AUTO_SNAPSHOT struct snapshot to = {0};
    if (!snapshot_resolve(&from, &repo, spec->from, err) ||
        !snapshot_resolve(&to, &repo, spec->to, err))
        return false;
    set_tag(diff, &from.tree, &to.tree);
    AUTO_BUF struct buf after = {0};
    if (cursor_or_null(spec->cursor) && !read_diff_cursor(diff, spec->cursor, &after, err))
        return false;
    if (!file_tree_diff(&repo, &from.tree, &to.tree, after.len ? buf_text(&after) : NULL,
                        add_change, diff, err))
        return false;
    if (!diff->is_full)
        return true;
    if (!diff->last_path)
        return error_set(err, ERROR_TOO_LARGE,
                         "the next path is too long for a result: raise max_result_bytes");
    AUTO_FREE char *cursor = make_diff_cursor(diff, diff->last_path);
    js_set_str(job->outcome, "next_cursor", cursor);
    return true;
}

static bool diff_snapshots(struct job_run *job, struct error *err)
{
    const struct snapshot_diff_job *spec = &job->spec.as.snapshot_diff;
    int64_t limit = spec->limit ? MIN(spec->limit, MAX_CHANGES) : DEFAULT_CHANGES;
    CLEANUP(diff_free) struct diff diff = {.page = page_open(job, "changes", limit)};
    return page_close(&diff.page, "changes", fill_diff(&diff, spec, err), err);
}

static bool fail_delete_by_id(const struct repo *repo, const char *id, struct error *err)
{
    struct pack_id entry;
    AUTO_SNAPSHOT struct snapshot named = {0};
    AUTO_FREE char *name = NULL;
    if (snapshot_id_parse(id, &entry) && !names_find_id(&named, &name, repo, entry, err))
        return false;
    if (name)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"delete\" takes a name, not an id: this snapshot is named \"%s\"", name);
    return error_set(err, ERROR_INVALID_JOB,
                     "\"delete\" takes a name, not an id: to erase a session's unnamed snapshots, "
                     "use \"purge\"");
}

static bool delete_snapshot(struct job_run *job, struct error *err)
{
    const char *name = job->spec.as.snapshot_delete.snapshot;
    struct repo repo = context_repo(&job->context);
    if (text_starts(name, SNAPSHOT_ID_PREFIX))
        return fail_delete_by_id(&repo, name, err);
    if (!context_await_lease(&job->context, err))
        return false;
    if (!name_remove(&repo, name, err)) {
        if (err->code != ERROR_NOT_FOUND)
            return false;
        if (!job->was_interrupted) /* or the worker that had this job before has removed it */
            return name_fail_unknown(&repo, name, err);
    }
    quota_note_garbage(&job->context);
    return true;
}

static bool save_snapshot(struct job_run *job, struct error *err)
{
    const struct snapshot_save_job *spec = &job->spec.as.snapshot_save;
    if (!session_name_snapshot(job->session, spec->name, spec->replace, err))
        return fail_in_store(err);
    if (spec->replace)
        quota_note_garbage(&job->context);
    return true;
}

static bool restore_snapshot(struct job_run *job, struct error *err)
{
    return session_restore(job->session, job->spec.as.snapshot_restore.snapshot, err) ||
           fail_in_store(err);
}

static bool purge_history(struct job_run *job, struct error *err)
{
    return session_purge(job->session, err) || fail_in_store(err);
}

const struct job_handler snapshot_save_handler = {.perform = save_snapshot};
const struct job_handler snapshot_restore_handler = {.perform = restore_snapshot,
                                                     .needs_no_profile = true};
const struct job_handler snapshot_list_handler = {.perform = list_snapshots,
                                                  .needs_no_profile = true};
const struct job_handler snapshot_diff_handler = {.perform = diff_snapshots,
                                                  .needs_no_profile = true};
const struct job_handler snapshot_delete_handler = {.perform = delete_snapshot,
                                                    .needs_no_profile = true};
const struct job_handler snapshot_purge_handler = {.perform = purge_history,
                                                   .needs_no_profile = true};
