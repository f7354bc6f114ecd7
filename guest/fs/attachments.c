#include "guest/fs/attachments.h"

#include <errno.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/fs/manifest.h"
#include "lib/util/clock.h"
#include "proto/paths.h"

#define MANIFESTS_DIR OWN_DIR "/attachments"
#define MAX_MANIFEST_BYTES ((size_t)(64 * MIB))
#define MAX_LISTED 10

/* Fails with ENOENT also if a job has replaced the directory with something else. */
static int open_existing(struct op *op, const char *path, struct error *err)
{
    int dir = fs_open_dir(op->workspace, path, FS_EXISTING, err);
    if (dir < 0 && (err->number == ENOTDIR || err->number == ELOOP || err->number == EACCES))
        err->number = ENOENT;
    return dir;
}

static int open_inbox(struct op *op, const char *turn, struct error *err)
{
    AUTO_FREE char *path = path_join(INBOX_DIR, turn);
    return open_existing(op, path, err);
}

/* A manifest that a job has removed or damaged reads as empty, so its files never expire. */
static bool read_manifest(int manifests, const char *turn, struct buf *manifest, struct error *err)
{
    if (regular_file_read(manifests, turn, manifest, MAX_MANIFEST_BYTES))
        return true;
    buf_truncate(manifest, 0);
    return errno == ENOENT || errno == EINVAL || errno == EACCES || errno == EFBIG ||
           error_system(err, "reading " MANIFESTS_DIR "/%s", turn);
}

/* A job can edit the manifest, so an entry must be a plain name. */
static bool is_unchanged(int inbox, const struct manifest_entry *entry)
{
    return path_base(entry->path) == entry->path && stamp_matches(inbox, entry->path, entry->stamp);
}

bool attachments_record(struct op *op, const char *turn, int arrived, bool append,
                        struct error *err)
{
    AUTO_FD int manifests = fs_open_dir(op->workspace, MANIFESTS_DIR, FS_RECLAIM, err);
    AUTO_BUF struct buf earlier = {0};
    AUTO_NAMES struct names names = {0};
    if (manifests < 0 || (append && !read_manifest(manifests, turn, &earlier, err)) ||
        !fs_list(arrived, &names, err))
        return false;

    AUTO_BUF struct buf manifest = {0};
    AUTO_FD int inbox = open_inbox(op, turn, err);
    manifest_begin(&manifest, "");
    for (struct manifest_entry entry = {0}; manifest_next(&earlier, &entry);)
        if (is_unchanged(inbox, &entry))
            manifest_add(&manifest, entry.path, entry.stamp);
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        char stamp[STAMP_SIZE];
        if (fstatat(arrived, names.items[i], &status, AT_SYMLINK_NOFOLLOW) != 0)
            return error_system(err, "examining %s", names.items[i]);
        manifest_add(&manifest, names.items[i], stamp_of(stamp, &status));
    }
    return fs_remove(manifests, turn, err) &&
           fs_write_file(manifests, turn, buf_bytes(&manifest), 0644, err);
}

bool attachments_forget(struct op *op, const char *turn, struct error *err)
{
    AUTO_FD int manifests = open_existing(op, MANIFESTS_DIR, err);
    return manifests < 0 ? err->number == ENOENT : fs_remove(manifests, turn, err);
}

struct expiry {
    struct op *op;
    int manifests;
    bool removes;
    struct expire_reply reply;
    int64_t oldest_sec; /* of what has not expired */
};

/* The modification time of an unchanged attachment, and of a manifest, is that of the put. */
static bool has_expired(struct expiry *expiry, int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (status.st_mtime >= expiry->reply.before)
        expiry->oldest_sec = MIN(expiry->oldest_sec, status.st_mtime);
    return status.st_mtime < expiry->reply.before;
}

static void remove_if_empty(struct op *op, const char *parent, const char *turn)
{
    struct error ignored;
    AUTO_FD int dir = open_existing(op, parent, &ignored);
    unlinkat(dir, turn, AT_REMOVEDIR);
}

static bool expire_turn(struct expiry *expiry, const char *turn, struct error *err)
{
    struct op *op = expiry->op;
    AUTO_BUF struct buf manifest = {0};
    AUTO_FD int inbox = open_inbox(op, turn, err);
    if ((inbox < 0 && err->number != ENOENT) ||
        !read_manifest(expiry->manifests, turn, &manifest, err))
        return false;
    /* An inbox that a job has made read-only is left as it is. */
    bool is_writable = inbox >= 0 && faccessat(inbox, ".", W_OK, AT_EACCESS) == 0;
    for (struct manifest_entry entry = {0}; is_writable && manifest_next(&manifest, &entry);) {
        if (!is_unchanged(inbox, &entry) || !has_expired(expiry, inbox, entry.path))
            continue;
        if (expiry->removes && unlinkat(inbox, entry.path, 0) != 0)
            return error_system(err, "removing " INBOX_DIR "/%s/%s", turn, entry.path);
        if (expiry->reply.count++ < MAX_LISTED)
            js_pushf(expiry->reply.paths, INBOX_DIR "/%s/%s", turn, entry.path);
    }
    if (!has_expired(expiry, expiry->manifests, turn))
        return true;
    expiry->reply.turns++;
    if (!expiry->removes)
        return true;
    remove_if_empty(op, INBOX_DIR, turn);
    remove_if_empty(op, OUTBOX_DIR, turn);
    return fs_remove(expiry->manifests, turn, err);
}

json_object *op_expire(struct op *op, struct error *err)
{
    int64_t remove_before = expire_request_read(op->request).remove_before;
    AUTO_FD int manifests = open_existing(op, MANIFESTS_DIR, err);
    AUTO_NAMES struct names turns = {0};
    if (manifests < 0 ? err->number != ENOENT : !fs_list(manifests, &turns, err))
        return NULL;

    AUTO_JS json_object *paths = json_object_new_array();
    int64_t before = remove_before ? remove_before : clock_wall_ms() / 1000 - op->retain_sec;
    struct expiry expiry = {
        .op = op,
        .manifests = manifests,
        .removes = remove_before != 0,
        .reply = {.paths = paths, .before = before, .next_ms = -1},
        .oldest_sec = INT64_MAX,
    };
    for (size_t i = 0; i < turns.count; i++)
        if (!expire_turn(&expiry, turns.items[i], err))
            return NULL;
    if (expiry.oldest_sec != INT64_MAX) {
        int64_t due_sec = MIN(expiry.oldest_sec, clock_wall_ms() / 1000) + 1 + op->retain_sec;
        expiry.reply.next_ms = MAX(due_sec * 1000 - clock_wall_ms(), 0);
    }
    return expire_reply_write(&expiry.reply);
}
