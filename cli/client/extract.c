/* The archive comes from a sandbox, so it is untrusted. To never write through a link, each parent
 * directory is opened without following links, and each entry is created under a temporary name and
 * then renamed. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/transfer.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

static void temp_file_name(struct temp_file *temp, int dir)
{
    char token[17];
    *temp = (struct temp_file){dir, -1};
    snprintf(temp->name, sizeof temp->name, ".boxfleet-%s", token_make(token, sizeof token));
}

bool temp_file_open(struct temp_file *temp, int dir, mode_t mode, struct error *err)
{
    temp_file_name(temp, dir);
    temp->fd = openat(dir, temp->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0777);
    return temp->fd >= 0 || error_system(err, "creating it");
}

bool temp_file_commit(struct temp_file *temp, const char *name, struct error *err)
{
    return fs_rename(temp->dir, temp->name, temp->dir, name, err);
}

void temp_file_close(struct temp_file *temp)
{
    if (!*temp->name)
        return;
    unlinkat(temp->dir, temp->name, 0);
    fd_close(&temp->fd);
}

/* Whether a symlink stays below the root. `..` after a name fails, as that name may be a link. */
static bool stays_inside(const char *path, const char *target)
{
    size_t depth = path_depth(path) - 1;
    for (; depth > 0 && (text_starts(target, "../") || text_equal(target, "..")); depth--)
        target += MIN(strlen(target), strlen("../"));
    AUTO_FREE char *rest = path_clean_relative(target);
    return rest != NULL;
}

static bool make_symlink(struct temp_file *temp, int dir, const char *path, const char *target,
                         struct error *err)
{
    if (!stays_inside(path, target))
        return error_set(err, ERROR_SYSTEM,
                         "it is a link to %s, which may lead out of the directory", target);
    temp_file_name(temp, dir);
    return symlinkat(target, dir, temp->name) == 0 || error_system(err, "creating it");
}

/* The target must be a regular file: a relative symlink would point elsewhere at another depth. */
static bool make_hardlink(struct temp_file *temp, int dir, int root, const char *target,
                          struct error *err)
{
    AUTO_FREE char *path = path_clean_relative(target);
    AUTO_FREE char *parent = path ? path_parent(path) : NULL;
    AUTO_FD int from = parent ? fs_open_dir(root, parent, FS_EXISTING, err) : -1;
    struct stat status;
    if (from < 0 || fstatat(from, path_base(path), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode))
        return error_set(err, ERROR_SYSTEM,
                         "it is a hard link to %s, which is not a file in the copy", target);
    temp_file_name(temp, dir);
    return linkat(from, path_base(path), dir, temp->name, 0) == 0 ||
           error_system(err, "creating it");
}

static bool make_entry(struct tar_reader *reader, const struct tar_entry *entry, int root,
                       struct error *err)
{
    AUTO_FREE char *path = path_clean_relative(entry->path);
    if (!path)
        return error_set(err, ERROR_SYSTEM, "it lies outside the directory");
    if (entry->type == TAR_SPECIAL)
        return error_set(err, ERROR_SYSTEM, "it is a device, pipe or socket");
    AUTO_FREE char *directory = entry->type == TAR_DIR ? mem_strdup(path) : path_parent(path);
    bool is_new = entry->type == TAR_DIR && *path && !fs_exists(root, path);
    AUTO_FD int dir = fs_open_dir(root, directory, FS_CREATE, err);
    struct stat status;
    if (dir >= 0 && is_new && fstat(dir, &status) == 0)
        fchmod(dir, status.st_mode & (entry->mode | S_IRWXU) & 0777);
    if (dir < 0 || entry->type == TAR_DIR)
        return dir >= 0;

    AUTO_TEMP_FILE struct temp_file temp = {0};
    const char *target = entry->target ? entry->target : "";
    bool made;
    if (entry->type == TAR_SYMLINK)
        made = make_symlink(&temp, dir, path, target, err);
    else if (entry->type == TAR_HARDLINK)
        made = make_hardlink(&temp, dir, root, target, err);
    else
        made = temp_file_open(&temp, dir, entry->mode, err) &&
               tar_copy(reader, sink_to_fd(&temp.fd), err);
    return made && temp_file_commit(&temp, path_base(path), err);
}

bool directory_extract(struct tar_reader *reader, int root, int64_t *skipped, struct error *err)
{
    for (struct tar_entry entry; tar_next(reader, &entry, err);) {
        struct error cause;
        if (entry.type == TAR_END)
            return true;
        if (make_entry(reader, &entry, root, &cause))
            continue;
        if (cause.code == ERROR_DAMAGED || cause.code == ERROR_DISK_FULL) {
            *err = cause;
            return error_prefix(err, "unpacking %s", entry.path);
        }
        log_warning("skipped %s: %s", entry.path, cause.message);
        ++*skipped;
    }
    return false;
}
