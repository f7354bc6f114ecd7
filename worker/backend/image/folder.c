#include "worker/backend/image/folder.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/tree.h"
#include "lib/util/js.h"

#define BLOCK_BYTES ((size_t)(256 * KIB))

/* Starts the digest's input, which therefore is never an OCI configuration. Snapshots pin these
 * digests, so what goes into one must not change. */
#define ID_PREFIX "boxfleet folder 1\n"

struct walk {
    bool (*visit)(struct walk *walk, const struct tree_item *item, struct error *err);
    dev_t device;
    struct hasher hasher;
    const atomic_bool *is_cancelled;

    /* For a copy. */
    struct image_tree *tree;
    json_object *linked; /* the first path of each inode that has several */
    char *block;
    const struct tree_item *item;
};

static void walk_free(struct walk *walk)
{
    hasher_free(&walk->hasher);
    js_cleanup(&walk->linked);
    free(walk->block);
}

static enum tree_step on_item(void *arg, const struct tree_item *item, struct error *err)
{
    struct walk *walk = arg;
    if (item->fault) {
        errno = item->fault;
        error_system(err, "reading %s", item->path);
        return TREE_FAIL;
    }
    if (!walk->visit(walk, item, err))
        return TREE_FAIL;
    return item->status.st_dev == walk->device ? TREE_CONTINUE : TREE_SKIP;
}

static bool walk_folder(struct walk *walk, const char *path, struct digest *digest,
                        struct error *err)
{
    struct stat status;
    AUTO_FD int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || fstat(root, &status) != 0)
        return error_system(err, "opening it");
    walk->device = status.st_dev;
    hasher_add(&walk->hasher, ID_PREFIX, strlen(ID_PREFIX));
    if (!tree_walk(root, on_item, walk, err))
        return false;
    *digest = hasher_finish(&walk->hasher);
    return true;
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
    return walk_folder(&walk, path, fingerprint, err);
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

/* The path under which this inode was copied before, or NULL. */
static const char *find_first_name(struct walk *walk, const struct tree_item *item)
{
    if (item->status.st_nlink < 2)
        return NULL;
    AUTO_FREE char *key = mem_printf("%llu %llu", (unsigned long long)item->status.st_dev,
                                     (unsigned long long)item->status.st_ino);
    const char *first = js_str(walk->linked, key);
    if (!first)
        js_set_str(walk->linked, key, item->path);
    return first;
}

static bool copy_item(struct walk *walk, const struct tree_item *item, struct error *err)
{
    const struct stat *status = &item->status;
    char target[PATH_MAX] = "";
    struct tar_entry entry = {.path = item->path,
                              .target = target,
                              .mode = status->st_mode & 07777,
                              .mtime = status->st_mtime,
                              .uid = status->st_uid,
                              .gid = status->st_gid};
    const char *first_name = S_ISREG(status->st_mode) ? find_first_name(walk, item) : NULL;
    if (first_name) {
        entry.type = TAR_HARDLINK;
        entry.target = first_name;
    } else if (S_ISREG(status->st_mode)) {
        entry.type = TAR_FILE;
        entry.size = status->st_size;
    } else if (S_ISDIR(status->st_mode)) {
        entry.type = TAR_DIR;
    } else if (S_ISLNK(status->st_mode)) {
        entry.type = TAR_SYMLINK;
        if (readlinkat(item->dir, item->name, target, sizeof target - 1) < 0)
            return error_system(err, "reading %s", item->path);
    } else {
        return true;
    }
    AUTO_FREE char *facts = mem_printf("%o %u %u %lld", status->st_mode, status->st_uid,
                                       status->st_gid, (long long)entry.size);
    hash_text(walk, entry.path);
    hash_text(walk, facts);
    hash_text(walk, entry.target);
    walk->item = item;
    return image_tree_add(walk->tree, &entry, (struct image_content){copy_content, walk}, err) ||
           error_prefix(err, "copying %s", item->path);
}

bool image_folder_copy(const char *path, struct image_tree *tree, struct digest *id,
                       struct error *err)
{
    CLEANUP(walk_free)
    struct walk walk = {.visit = copy_item,
                        .tree = tree,
                        .linked = json_object_new_object(),
                        .block = mem_resize(NULL, BLOCK_BYTES)};
    return walk_folder(&walk, path, id, err);
}
