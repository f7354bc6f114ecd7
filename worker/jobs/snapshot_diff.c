/* The snapshot job's diff. */
#include <stdio.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/digest.h"
#include "lib/util/text.h"
#include "proto/paths.h"
#include "worker/jobs/snapshot.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/repo.h"

#define DEFAULT_PAGE 1000
#define MAX_PAGE 20000
#define TAG_DIGITS 8

/* A diff's cursor is a tag of the two trees, and then the last path of the page before in base64.
 * The tag shows when a name has been replaced between two pages. */
struct diff {
    struct page page;
    char tag[TAG_DIGITS + 1];
    char *last_path;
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
    snprintf(diff->tag, sizeof diff->tag, "%.*s", TAG_DIGITS,
             digest_hex(hasher_finish(&hasher).text));
}

static char *make_cursor(const struct diff *diff, const char *path)
{
    AUTO_BUF struct buf cursor = {0};
    buf_add_text(&cursor, diff->tag);
    base64_encode(&cursor, bytes_of(path));
    return buf_steal(&cursor);
}

static bool read_cursor(const struct diff *diff, const char *cursor, struct buf *path,
                        struct error *err)
{
    if (text_starts(cursor, diff->tag) && base64_decode(path, bytes_of(cursor + TAG_DIGITS), err) &&
        *buf_text(path) == '/' && strlen(buf_text(path)) == path->len)
        return true;
    return page_fail_cursor("a diff of these two snapshots", err);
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
    AUTO_FREE char *cursor = make_cursor(diff, difference->path);
    if (!page_add(&diff->page, item, strlen(cursor)))
        return false;
    mem_set(&diff->last_path, difference->path);
    return true;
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
    if (spec->cursor && *spec->cursor && !read_cursor(diff, spec->cursor, &after, err))
        return false;
    if (!file_tree_diff(&repo, &from.tree, &to.tree, after.len ? buf_text(&after) : NULL,
                        add_change, diff, err))
        return false;
    if (!diff->page.is_full)
        return true;
    if (!page_check_progress(&diff->page, err))
        return false;
    AUTO_FREE char *cursor = make_cursor(diff, diff->last_path);
    js_set_str(job->outcome, "next_cursor", cursor);
    return true;
}

static bool diff_snapshots(struct job_run *job, struct error *err)
{
    const struct snapshot_diff_job *spec = &job->spec.as.snapshot_diff;
    int64_t limit = spec->limit ? MIN(spec->limit, MAX_PAGE) : DEFAULT_PAGE;
    CLEANUP(diff_free) struct diff diff = {.page = page_open(job, "changes", limit)};
    return fill_diff(&diff, spec, err) || page_fail(&diff.page, err);
}

const struct job_handler snapshot_diff_handler = {.perform = diff_snapshots,
                                                  .needs_no_profile = true};
