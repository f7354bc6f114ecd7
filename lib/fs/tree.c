#include "lib/fs/tree.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "lib/util/text.h"

#define READ_SIZE (256 * KIB)

/* Returns 0, or an errno. */
static int open_child(int dir, const char *name, int *child)
{
    struct error cause;
    if (faccessat(dir, name, R_OK | X_OK, AT_EACCESS) != 0)
        return errno;
    *child = fs_open_dir(dir, name, FS_EXISTING, &cause);
    return *child < 0 ? cause.number : 0;
}

static enum tree_step walk(int dir, const char *dir_path, tree_fn *visit, void *arg,
                           struct error *err)
{
    AUTO_NAMES struct names names = {0};
    if (!fs_list(dir, &names, err))
        return TREE_FAIL;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(dir_path, names.items[i]);
        AUTO_FD int child = -1;
        struct tree_item item = {.dir = dir, .name = names.items[i], .path = path};
        if (fstatat(dir, item.name, &item.status, AT_SYMLINK_NOFOLLOW) != 0)
            item.fault = errno;
        else if (strlen(path) > TREE_PATH_MAX)
            item.fault = ENAMETOOLONG;
        else if (S_ISDIR(item.status.st_mode))
            item.fault = open_child(dir, item.name, &child);
        if (item.fault == ENOENT) /* it has just been removed */
            continue;

        enum tree_step step = visit(arg, &item, err);
        if (step == TREE_CONTINUE && child >= 0)
            step = walk(child, path, visit, arg, err);
        if (step == TREE_STOP || step == TREE_FAIL)
            return step;
    }
    return TREE_CONTINUE;
}

bool tree_walk(int root, tree_fn *visit, void *arg, struct error *err)
{
    return walk(root, "", visit, arg, err) != TREE_FAIL;
}

static bool is_unchanged(const struct stat *before, const struct stat *after)
{
    return before->st_ino == after->st_ino && before->st_size == after->st_size &&
           before->st_mtim.tv_sec == after->st_mtim.tv_sec &&
           before->st_mtim.tv_nsec == after->st_mtim.tv_nsec;
}

static bool pack_file(struct tar_writer *writer, const struct tar_entry *entry,
                      struct tree_item *item, struct error *err)
{
    AUTO_FD int fd = openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        item->fault = errno;
        return true;
    }
    if (!tar_add(writer, entry, err))
        return false;

    struct sink sink = tar_content(writer);
    AUTO_FREE char *block = mem_resize(NULL, (size_t)MIN(entry->size, READ_SIZE));
    int64_t left = entry->size;
    while (left > 0) {
        ssize_t len = read(fd, block, (size_t)MIN(left, READ_SIZE));
        if (len < 0)
            return error_system(err, "reading %s", item->path);
        if (len == 0)
            break;
        if (!sink.write(sink.arg, (struct bytes){block, (size_t)len}, err))
            return false;
        left -= len;
    }

    struct stat after;
    if (left > 0 || fstat(fd, &after) != 0 || !is_unchanged(&item->status, &after))
        item->fault = ESTALE;
    return true;
}

bool tree_pack(struct tar_writer *writer, struct tree_item *item, struct error *err)
{
    char target[PATH_MAX] = "";
    struct tar_entry entry = {
        .type = TAR_FILE,
        .path = item->path,
        .target = target,
        .mode = item->status.st_mode & 07777,
        .size = item->status.st_size,
        .mtime = item->status.st_mtime,
        .mtime_ns = item->status.st_mtim.tv_nsec,
        .is_pipe = S_ISFIFO(item->status.st_mode),
    };
    if (S_ISREG(item->status.st_mode))
        return pack_file(writer, &entry, item, err);
    entry.type = S_ISDIR(item->status.st_mode) ? TAR_DIR
                 : entry.is_pipe               ? TAR_SPECIAL
                                               : TAR_SYMLINK;
    if (entry.type == TAR_SYMLINK &&
        readlinkat(item->dir, item->name, target, sizeof target - 1) < 0) {
        item->fault = errno;
        return true;
    }
    return tar_add(writer, &entry, err);
}

static bool make_entry(struct tar_reader *reader, const struct tar_entry *entry, int dir,
                       int64_t mtime, struct error *err)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = mtime}};
    const char *name = path_base(entry->path);
    if (entry->type == TAR_DIR)
        return mkdirat(dir, name, 0755) == 0 || errno == EEXIST || error_system(err, "creating it");
    if (entry->type == TAR_SYMLINK)
        return (symlinkat(entry->target, dir, name) == 0 &&
                utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW) == 0) ||
               error_system(err, "creating it");
    if (entry->type != TAR_FILE)
        return error_set(err, ERROR_DAMAGED, "it is not a file, directory or symbolic link");

    AUTO_FD int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry->mode & 0777);
    if (fd < 0)
        return error_system(err, "creating it");
    return tar_copy(reader, sink_to_fd(&fd), err) &&
           (futimens(fd, times) == 0 || error_system(err, "setting its time"));
}

bool tree_unpack(struct tar_reader *reader, int root, int64_t mtime, struct error *err)
{
    AUTO_FREE char *dir_path = NULL; /* cached: consecutive entries usually share it */
    AUTO_FD int dir = -1;
    for (struct tar_entry entry; tar_next(reader, &entry, err);) {
        if (entry.type == TAR_END)
            return true;
        AUTO_FREE char *path = path_clean_relative(entry.path);
        if (!path || !*path)
            return error_set(err, ERROR_DAMAGED, "the entry \"%s\" is outside the tree",
                             entry.path);
        entry.path = path;

        AUTO_FREE char *parent = path_parent(path);
        if (!text_equal(parent, dir_path)) {
            mem_set(&dir_path, parent);
            fd_close(&dir);
            dir = fs_open_dir(root, parent, FS_CREATE, err);
        }
        if (dir < 0 || !make_entry(reader, &entry, dir, mtime, err))
            return error_prefix(err, "unpacking %s", path);
    }
    return false;
}
