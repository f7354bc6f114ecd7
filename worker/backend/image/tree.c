#include "worker/backend/image/tree.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/image/cache.h"
#include "worker/backend/image/resolve.h"

#define ENTRY_BYTES 4096 /* for its inode, its name and the rest of its last block */
#define NOBODY 65534
#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

const char *const image_empty_dirs[] = {"proc", "sys", "dev", "tmp", "workspace", "boxfleet", NULL};

static const struct tar_entry implied_dir = {TAR_DIR, .mode = 0755};

static bool grow(struct image_tree *tree, int64_t bytes, struct error *err)
{
    tree->bytes += bytes;
    return tree->progress.may_grow(tree->progress.arg, tree->bytes, err);
}

static bool is_in_range(int64_t id)
{
    return id >= 0 && id < IMAGE_ID_COUNT;
}

static uid_t host_id(const struct image_tree *tree, int64_t id)
{
    return (uid_t)(tree->first_id + (is_in_range(id) ? id : NOBODY));
}

/* Without root, the worker needs permissions of its own to fill, read and remove the tree. */
static mode_t mode_of(const struct image_tree *tree, const struct tar_entry *entry)
{
    bool keeps_owner = tree->first_id >= 0 && is_in_range(entry->uid) && is_in_range(entry->gid);
    mode_t mode = entry->mode & (keeps_owner ? 07777 : 01777);
    if (tree->first_id < 0)
        mode |= entry->type == TAR_DIR ? S_IRWXU : S_IRUSR;
    return mode;
}

/* `name` has just been made from `entry`, or is a directory. chown clears set-id bits, so it is
 * first. */
static bool set_attributes(const struct image_tree *tree, int dir, const char *name,
                           const struct tar_entry *entry, struct error *err)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = entry->mtime}};
    if (tree->first_id >= 0 && fchownat(dir, name, host_id(tree, entry->uid),
                                        host_id(tree, entry->gid), AT_SYMLINK_NOFOLLOW) != 0)
        return error_system(err, "giving it the owner %u, from the setting image_uid_base",
                            host_id(tree, entry->uid));
    return ((entry->type == TAR_SYMLINK || fchmodat(dir, name, mode_of(tree, entry), 0) == 0) &&
            utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW) == 0) ||
           error_system(err, "setting its mode and time");
}

static bool make_implied_dir(struct image_tree *tree, int dir, const char *name, struct error *err)
{
    return grow(tree, ENTRY_BYTES, err) &&
           (mkdirat(dir, name, 0700) == 0 || error_system(err, "making the directory %s", name)) &&
           set_attributes(tree, dir, name, &implied_dir, err);
}

bool image_tree_create(struct image_tree *tree, int dir, const char *name, int64_t first_id,
                       struct image_progress progress, struct error *err)
{
    tree->first_id = first_id;
    tree->progress = progress;
    if (!make_implied_dir(tree, dir, name, err))
        return false;
    tree->root = fs_open_dir(dir, name, FS_EXISTING, err);
    return tree->root >= 0;
}

/* Changing a directory's entries must not change the time that the image gives it. */
static void leave_parent(struct image_tree *tree)
{
    if (tree->parent >= 0)
        futimens(tree->parent, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, tree->parent_time});
    fd_close(&tree->parent);
    mem_set(&tree->parent_path, NULL);
}

static bool enter_parent(struct image_tree *tree, const char *path, struct error *err)
{
    AUTO_FREE char *parent_path = path_parent(path);
    if (text_equal(parent_path, tree->parent_path))
        return true;
    leave_parent(tree);
    AUTO_FD int dir = openat(tree->root, ".", DIR_FLAGS);
    for (const char *rest = parent_path; dir >= 0 && *rest; rest += *rest == '/') {
        AUTO_FREE char *name = mem_strndup(rest, strcspn(rest, "/"));
        rest += strlen(name);
        if (!fs_exists(dir, name) && !make_implied_dir(tree, dir, name, err))
            return false;
        int child = openat(dir, name, DIR_FLAGS);
        fd_close(&dir);
        dir = child;
    }
    struct stat status;
    if (dir < 0 || fstat(dir, &status) != 0)
        return error_system(err, "opening the directory /%s", parent_path);
    tree->parent = fd_steal(&dir);
    tree->parent_path = STEAL(parent_path);
    tree->parent_time = status.st_mtim;
    return true;
}

struct file_sink {
    struct image_tree *tree;
    int fd;
};

static bool write_content(void *arg, struct bytes data, struct error *err)
{
    struct file_sink *sink = arg;
    return grow(sink->tree, (int64_t)data.len, err) &&
           (fs_write_all(sink->fd, data) || error_system(err, "writing it"));
}

static bool make_file(struct image_tree *tree, const char *name, struct image_content content,
                      struct error *err)
{
    AUTO_FD int fd = openat(tree->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, "creating it");
    struct file_sink sink = {tree, fd};
    return !content.copy || content.copy(content.arg, (struct sink){write_content, &sink}, err);
}

/* If the target is a symlink, this links the symlink itself. */
static bool make_hard_link(const struct image_tree *tree, const char *name, const char *target,
                           struct error *err)
{
    AUTO_FREE char *dir_path = path_parent(target);
    AUTO_FD int dir = fs_open_dir(tree->root, dir_path, FS_EXISTING, err);
    return (dir >= 0 && linkat(dir, path_base(target), tree->parent, name, 0) == 0) ||
           error_system(err, "linking it to the image's /%s", target);
}

bool image_tree_add(struct image_tree *tree, const struct tar_entry *entry,
                    struct image_content content, struct error *err)
{
    if (!grow(tree, ENTRY_BYTES, err) || !enter_parent(tree, entry->path, err))
        return false;
    const char *name = path_base(entry->path);
    struct stat old;
    if (fstatat(tree->parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0) {
        if (entry->type == TAR_DIR && S_ISDIR(old.st_mode))
            return set_attributes(tree, tree->parent, name, entry, err);
        if (!fs_remove(tree->parent, name, err))
            return false;
    }
    bool is_made;
    switch (entry->type) {
    case TAR_FILE:
        is_made = make_file(tree, name, content, err);
        break;
    case TAR_DIR:
        is_made = mkdirat(tree->parent, name, 0700) == 0 || error_system(err, "creating it");
        break;
    case TAR_SYMLINK:
        is_made =
            symlinkat(entry->target, tree->parent, name) == 0 || error_system(err, "creating it");
        break;
    case TAR_HARDLINK:
        return make_hard_link(tree, name, entry->target, err);
    default:
        return true;
    }
    return is_made && set_attributes(tree, tree->parent, name, entry, err);
}

bool image_tree_remove(struct image_tree *tree, const char *path, struct error *err)
{
    return !fs_exists(tree->root, path) ||
           (enter_parent(tree, path, err) && fs_remove(tree->parent, path_base(path), err));
}

static bool add_if_missing(struct image_tree *tree, struct tar_entry entry, struct error *err)
{
    AUTO_FREE char *path = image_resolve(tree->root, entry.path, err);
    if (!path)
        return false;
    entry.path = path;
    return !*path || fs_exists(tree->root, path) ||
           image_tree_add(tree, &entry, (struct image_content){0}, err);
}

bool image_tree_finish(struct image_tree *tree, struct error *err)
{
    static const char *const files[] = {"etc/passwd", "etc/group", "etc/hosts"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (!add_if_missing(tree, (struct tar_entry){TAR_FILE, files[i], .mode = 0644}, err))
            return error_prefix(err, "adding /%s", files[i]);
    if (!add_if_missing(tree, (struct tar_entry){TAR_DIR, "var/tmp", .mode = 01777}, err))
        return error_prefix(err, "adding /var/tmp");
    for (const char *const *name = image_empty_dirs; *name; name++)
        if (!image_tree_remove(tree, *name, err) || !make_implied_dir(tree, tree->root, *name, err))
            return false;
    leave_parent(tree);
    return true;
}

void image_tree_close(struct image_tree *tree)
{
    leave_parent(tree);
    fd_close(&tree->root);
}
