#include "worker/backend/image/folder.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/tree.h"
#include "lib/util/js.h"

#define BLOCK_BYTES ((size_t)(256 * KIB))

struct walk {
    bool (*visit)(struct walk *walk, const struct tree_item *item, struct error *err);
    dev_t device;
    struct hasher hasher;
    const atomic_bool *is_cancelled;

    /* For a copy. */
    struct image_tree *tree;
    json_object *linked;  /* the first path and the digest of each inode that has several names */
    json_object *listing; /* the set of lines that the id is a digest of */
    char *block;
    const struct tree_item *item;
};

static void walk_free(struct walk *walk)
{
    hasher_free(&walk->hasher);
    js_cleanup(&walk->linked);
    js_cleanup(&walk->listing);
    free(walk->block);
}

/* A directory of another file system is left empty, as `find -xdev` leaves it. */
static bool is_other_mount(const struct walk *walk, const struct tree_item *item)
{
    struct statx status;
    return !(S_ISDIR(item->status.st_mode) && item->status.st_dev != walk->device) &&
           statx(item->dir, item->name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static enum tree_step on_item(void *arg, const struct tree_item *item, struct error *err)
{
    struct walk *walk = arg;
    if (item->fault) {
        errno = item->fault;
        error_system(err, "reading %s", item->path);
        return TREE_FAIL;
    }
    if (is_other_mount(walk, item)) {
        error_set(err, ERROR_SYSTEM,
                  "%s is a bind mount, whose files every sandbox would get: unmount it",
                  item->path);
        return TREE_FAIL;
    }
    if (!walk->visit(walk, item, err))
        return TREE_FAIL;
    return item->status.st_dev == walk->device ? TREE_CONTINUE : TREE_SKIP;
}

static bool walk_folder(struct walk *walk, const char *path, struct error *err)
{
    struct stat status;
    AUTO_FD int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || fstat(root, &status) != 0)
        return error_system(err, "opening it");
    walk->device = status.st_dev;
    return tree_walk(root, on_item, walk, err);
}

static void hash_text(struct walk *walk, const char *text)
{
    hasher_add(&walk->hasher, text, strlen(text) + 1);
}

static bool hash_status(struct walk *walk, const struct tree_item *item, struct error *err)
{
    const struct stat *status = &item->status;
    const int64_t facts[] = {(int64_t)status->st_ino, status->st_size, status->st_ctim.tv_sec,
                             status->st_ctim.tv_nsec};
    hash_text(walk, item->path);
    if (!S_ISDIR(status->st_mode) || status->st_dev == walk->device)
        hasher_add(&walk->hasher, facts, sizeof facts);
    return !*walk->is_cancelled || error_set(err, ERROR_CANCELLED, "the worker is stopping");
}

bool image_folder_fingerprint(const char *path, const atomic_bool *is_cancelled,
                              struct digest *fingerprint, struct error *err)
{
    CLEANUP(walk_free) struct walk walk = {.visit = hash_status, .is_cancelled = is_cancelled};
    if (!walk_folder(&walk, path, err))
        return false;
    *fingerprint = hasher_finish(&walk.hasher);
    return true;
}

static bool copy_content(void *arg, struct sink sink, struct error *err)
{
    struct walk *walk = arg;
    const struct tree_item *item = walk->item;
    AUTO_FD int fd = openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    for (int64_t left = item->status.st_size; left > 0;) {
        ssize_t len = fd < 0 ? -1 : read(fd, walk->block, MIN((size_t)left, BLOCK_BYTES));
        if (len < 0)
            return error_system(err, "reading it");
        if (len == 0)
            return error_set(err, ERROR_SYSTEM, "it changed while it was being read");
        hasher_add(&walk->hasher, walk->block, (size_t)len);
        if (!sink.write(sink.arg, (struct bytes){walk->block, (size_t)len}, err))
            return false;
        left -= len;
    }
    return true;
}

static bool add_entry(struct walk *walk, const struct tree_item *item, enum tar_type type,
                      const char *target, struct error *err)
{
    const struct stat *status = &item->status;
    const struct tar_entry entry = {.type = type,
                                    .path = item->path,
                                    .target = target,
                                    .mode = status->st_mode & 07777,
                                    .mtime = status->st_mtime,
                                    .uid = status->st_uid,
                                    .gid = status->st_gid};
    walk->item = item;
    return image_tree_add(walk->tree, &entry, (struct image_content){copy_content, walk}, err) ||
           error_prefix(err, "copying %s", item->path);
}

/* The lines are those of the command in docs/images.md. Snapshots pin their digest, so they must
 * never change. */
static void list_status(struct walk *walk, const struct tree_item *item, char type,
                        const char *target)
{
    const struct stat *status = &item->status;
    AUTO_FREE char *line = mem_printf("%c %o %u %u ./%s %s", type, status->st_mode & 07777,
                                      status->st_uid, status->st_gid, item->path, target);
    js_set(walk->listing, line, NULL);
}

static void list_content(struct walk *walk, const struct tree_item *item, const char *digest)
{
    AUTO_FREE char *line = mem_printf("%s  ./%s", digest_hex(digest), item->path);
    js_set(walk->listing, line, NULL);
}

static bool copy_file(struct walk *walk, const struct tree_item *item, struct error *err)
{
    AUTO_FREE char *inode = mem_printf("%llu %llu", (unsigned long long)item->status.st_dev,
                                       (unsigned long long)item->status.st_ino);
    json_object *first = js_get(walk->linked, inode);
    list_status(walk, item, 'f', "");
    if (first) {
        list_content(walk, item, js_str(first, "digest"));
        return add_entry(walk, item, TAR_HARDLINK, js_str(first, "path"), err);
    }
    if (!add_entry(walk, item, TAR_FILE, NULL, err))
        return false;
    struct digest digest = hasher_finish(&walk->hasher);
    list_content(walk, item, digest.text);
    if (item->status.st_nlink > 1) {
        js_set_str(js_object(walk->linked, inode), "path", item->path);
        js_set_str(js_object(walk->linked, inode), "digest", digest.text);
    }
    return true;
}

static bool copy_item(struct walk *walk, const struct tree_item *item, struct error *err)
{
    char target[PATH_MAX] = "";
    switch (item->status.st_mode & S_IFMT) {
    case S_IFREG:
        return copy_file(walk, item, err);
    case S_IFDIR:
        list_status(walk, item, 'd', "");
        return add_entry(walk, item, TAR_DIR, NULL, err);
    case S_IFLNK:
        if (readlinkat(item->dir, item->name, target, sizeof target - 1) < 0)
            return error_system(err, "reading %s", item->path);
        list_status(walk, item, 'l', target);
        return add_entry(walk, item, TAR_SYMLINK, target, err);
    default:
        return true;
    }
}

/* The listing is not JSON, so no OCI configuration can have the same digest. */
bool image_folder_copy(const char *path, struct image_tree *tree, struct digest *id,
                       struct error *err)
{
    CLEANUP(walk_free)
    struct walk walk = {.visit = copy_item,
                        .tree = tree,
                        .linked = json_object_new_object(),
                        .listing = json_object_new_object(),
                        .block = mem_resize(NULL, BLOCK_BYTES)};
    if (!walk_folder(&walk, path, err))
        return false;
    AUTO_JS json_object *lines = js_sorted_keys(walk.listing);
    for (size_t i = 0; i < js_len(lines); i++)
        hash_text(&walk, js_str_at(lines, i));
    *id = hasher_finish(&walk.hasher);
    return true;
}
