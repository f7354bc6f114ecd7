/* Unpacking a checkpoint into the workspace of a sandbox in which no job has run. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/fs/op.h"
#include "guest/fs/workspace_scan.h"
#include "guest/fs/workspace_stamp.h"
#include "lib/util/text.h"

#define HOLE_SIZE ((size_t)(16 * KIB))

struct dir_attributes {
    char *path;
    unsigned mode;
    struct timespec mtime;
};

struct restore {
    struct op *op;
    struct dir_attributes *dirs; /* applied last */
    size_t dir_count;
    json_object *covered; /* the paths that a mount of this sandbox hides */
    char *parent;         /* of the last entry */
    int dir;
};

static void restore_free(struct restore *self)
{
    for (size_t i = 0; i < self->dir_count; i++)
        free(self->dirs[i].path);
    free(self->dirs);
    free(self->parent);
    fd_close(&self->dir);
    json_object_put(self->covered);
}

/* Nothing is written into a mount of the host. What it would hide is set aside. */
static char *destination_of(const struct restore *self, const char *path)
{
    for (size_t i = 0; i < js_len(self->covered); i++)
        if (path_below(path, js_str_at(self->covered, i)))
            return path_join(DISPLACED_DIR "/covered", path);
    return mem_strdup(path);
}

static bool enter_parent(struct restore *self, const char *path, struct error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    if (!text_equal(parent, self->parent)) {
        mem_set(&self->parent, parent);
        fd_close(&self->dir);
        self->dir = fs_open_dir(self->op->workspace, parent, FS_CREATE, err);
    }
    return self->dir >= 0;
}

/* Long runs of zeros become holes, so that a sparse file fits again. */
static bool write_sparse(void *arg, struct bytes data, struct error *err)
{
    int fd = *(int *)arg;
    for (size_t at = 0; at < data.len; at += HOLE_SIZE) {
        struct bytes part = {data.data + at, MIN(HOLE_SIZE, data.len - at)};
        bool is_zero = !*part.data && memcmp(part.data, part.data + 1, part.len - 1) == 0;
        if (is_zero ? lseek(fd, (off_t)part.len, SEEK_CUR) < 0 : !fs_write_all(fd, part))
            return error_system(err, "writing");
    }
    return true;
}

static bool make_file(int dir, const char *name, struct tar_reader *reader,
                      const struct tar_entry *entry, struct error *err)
{
    AUTO_FD int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, "creating it");
    return tar_copy(reader, (struct sink){write_sparse, &fd}, err) &&
           ((ftruncate(fd, entry->size) == 0 && fchmod(fd, entry->mode) == 0) ||
            error_system(err, "writing"));
}

static bool make_link(struct restore *self, const char *name, const char *target, struct error *err)
{
    AUTO_FREE char *clean = path_clean_relative(target);
    AUTO_FREE char *path = destination_of(self, clean ? clean : "");
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FD int dir = fs_open_dir(self->op->workspace, parent, FS_EXISTING, err);
    return dir >= 0 && (linkat(dir, path_base(path), self->dir, name, 0) == 0 ||
                        error_system(err, "linking it"));
}

static bool make_entry(struct restore *self, const char *path, struct tar_reader *reader,
                       const struct tar_entry *entry, struct error *err)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {entry->mtime, entry->mtime_ns}};
    const char *name = path_base(path);
    int dir = self->dir;
    if (entry->type == TAR_HARDLINK)
        return make_link(self, name, entry->target, err);
    if (entry->type == TAR_DIR) {
        self->dirs = mem_grow(self->dirs, self->dir_count, sizeof *self->dirs);
        self->dirs[self->dir_count++] =
            (struct dir_attributes){mem_strdup(path), entry->mode, times[1]};
        return mkdirat(dir, name, 0700) == 0 || errno == EEXIST || error_system(err, "creating it");
    }
    if (entry->type == TAR_FILE && !make_file(dir, name, reader, entry, err))
        return false;
    bool made = entry->type == TAR_FILE ||
                (entry->type == TAR_SYMLINK ? symlinkat(entry->target, dir, name) == 0
                                            : mkfifoat(dir, name, entry->mode) == 0);
    return (made && utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW) == 0) ||
           error_system(err, "creating it");
}

static bool restore_entry(struct restore *self, struct tar_reader *reader,
                          const struct tar_entry *entry, struct error *err)
{
    AUTO_FREE char *clean = path_clean_relative(entry->path);
    if (!clean || !*clean)
        return error_set(err, ERROR_DAMAGED, "it is outside the workspace");
    AUTO_FREE char *path = destination_of(self, clean);
    if (!enter_parent(self, path, err))
        return false;
    if (!is_mount_point(self->dir, path_base(path)))
        return make_entry(self, path, reader, entry, err);
    if (!text_equal(path, clean))
        return error_set(err, ERROR_SYSTEM, "a mount hides it, and the place to set it aside");
    js_push_str(self->covered, clean);
    return restore_entry(self, reader, entry, err);
}

static bool unpack(void *arg, struct tar_reader *reader, struct error *err)
{
    for (struct tar_entry entry; tar_next(reader, &entry, err);) {
        if (entry.type == TAR_END)
            return true;
        if (!restore_entry(arg, reader, &entry, err))
            return error_prefix(err, "restoring %s", entry.path);
    }
    return false;
}

json_object *op_restore(struct op *op, struct error *err)
{
    CLEANUP(restore_free)
    struct restore self = {.op = op, .covered = json_object_new_array(), .dir = -1};
    umask(0);
    if (!op_read_tar(op, unpack, &self, err))
        return NULL;
    /* Backwards, so that a directory loses permissions after its children. One that the runtime
     * made for a mount may be another user's. */
    for (size_t i = self.dir_count; i-- > 0;) {
        const struct dir_attributes *saved = &self.dirs[i];
        const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, saved->mtime};
        AUTO_FD int dir = fs_open_dir(op->workspace, saved->path, FS_EXISTING, err);
        if (dir < 0 ||
            ((futimens(dir, times) != 0 || fchmod(dir, saved->mode) != 0) && errno != EPERM)) {
            error_system(err, "restoring %s", saved->path);
            return NULL;
        }
    }
    char stamp[WORKSPACE_STAMP_SIZE];
    if (!workspace_stamp(op->workspace, op->overlaps_job, stamp, err))
        return NULL;
    return restore_reply_write(&(struct restore_reply){.stamp = stamp, .covered = self.covered});
}
