/* The list job: a page of a tree's entries. Its cursor is the last entry's path below the top, in
 * base64, so changes between pages shift nothing, and no entry before it is examined again. */
#include <string.h>

#include "guest/fs/file/entry.h"
#include "guest/fs/file/procfs.h"
#include "lib/util/base64.h"
#include "lib/util/path.h"

struct listing {
    struct file_job *job;
    struct buf last; /* the latest entry's path below the top */
    size_t used;
};

struct level {
    int dir;
    const char *real_path;
    const char *path;  /* below the top */
    const char *after; /* the part of the cursor that is below it, or NULL */
    int64_t depth;     /* of its entries */
};

static bool list_level(struct listing *listing, const struct level *level, struct error *err);

/* False if the page is full. */
static bool add_entry(struct listing *listing, int dir, const char *name, const struct level *own)
{
    struct file_job *job = listing->job;
    size_t count = js_len(job->answer.entries);
    AUTO_JS json_object *entry = entry_describe(job, dir, name, own->real_path);
    AUTO_FREE char *path = path_resolve(job->request.path, own->path);
    js_set_str(entry, "path", path);
    listing->used += js_size(entry);
    if (count && (count == (size_t)job->request.limit || listing->used > job->room)) {
        job->answer.truncated_by = listing->used > job->room ? "bytes" : "entries";
        return false;
    }
    json_object_array_add(job->answer.entries, STEAL(entry));
    buf_truncate(&listing->last, 0);
    buf_add_text(&listing->last, own->path);
    return true;
}

static bool enter(struct listing *listing, int parent, const char *name, struct level *level,
                  struct error *err)
{
    struct stat status;
    if (level->depth > MAX(listing->job->request.depth, 1) ||
        fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(status.st_mode) ||
        procfs_is_left_out(parent, name))
        return true;
    if (strlen(level->path) > PATH_MAX)
        return error_set(err, ERROR_TOO_LARGE,
                         "a path in %.1000s is over %d bytes: give a lower \"depth\"",
                         listing->job->request.path, PATH_MAX);
    struct error cause;
    AUTO_FD int dir = level->dir = fs_open_dir(parent, name, FS_EXISTING, &cause);
    if (dir < 0 && !listing->job->answer.warnings)
        file_warn(
            listing->job,
            "directories that cannot be read are listed without their entries, such as %.1000s",
            level->real_path);
    return dir < 0 || list_level(listing, level, err);
}

static bool list_level(struct listing *listing, const struct level *level, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(level->dir, &names, err))
        return false;
    const char *after = level->after ? level->after : "";
    AUTO_FREE char *first = mem_strndup(after, strcspn(after, "/"));
    const char *rest = strchr(after, '/');
    for (size_t i = 0; i < names.count && !listing->job->answer.truncated_by; i++) {
        const char *name = names.items[i];
        int order = strcmp(name, first);
        if (order < 0)
            continue;
        AUTO_FREE char *real_path = path_resolve(level->real_path, name);
        AUTO_FREE char *path = path_join(level->path, name);
        struct level child = {.real_path = real_path,
                              .path = path,
                              .after = !order && rest ? rest + 1 : NULL,
                              .depth = level->depth + 1};
        if (order && !add_entry(listing, level->dir, name, &child))
            break;
        if (!file_may_continue(listing->job, err) || !enter(listing, level->dir, name, &child, err))
            return false;
    }
    return true;
}

static void listing_free(struct listing *listing)
{
    buf_free(&listing->last);
}

bool file_list_tree(struct file_job *job, struct error *err)
{
    AUTO_BUF struct buf after = {0};
    if (job->request.cursor && !base64_decode(&after, bytes_of(job->request.cursor), err))
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"cursor\" must be that of an earlier list's result");
    AUTO_RESOLVED_PATH struct resolved_path top = NO_RESOLVED_PATH;
    if (!resolved_path_find(&top, job, job->request.path, RESOLVE_EXISTING, err))
        return false;
    AUTO_FD int dir = resolved_path_open_dir(&top, err);
    CLEANUP(listing_free) struct listing listing = {.job = job};
    struct level level = {
        .dir = dir, .real_path = top.path, .path = "", .after = after.data, .depth = 1};
    job->answer.entries = json_object_new_array();
    if (dir < 0 || !list_level(&listing, &level, err))
        return false;
    if (job->answer.truncated_by) {
        struct buf cursor = {0};
        base64_encode(&cursor, buf_bytes(&listing.last));
        job->answer.cursor = job->cursor = buf_steal(&cursor);
    }
    return true;
}
