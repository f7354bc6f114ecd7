#include "guest/fs/file/replace.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/fs/file/copy.h"
#include "guest/fs/file/procfs.h"
#include "guest/fs/file/xattrs.h"
#include "lib/util/path.h"
#include "lib/util/token.h"

/* A new file in the target's directory. Closing it removes its temporary name. */
struct sibling {
    int dir;
    int fd;
    char *name;
    bool is_named;
};

char *replace_tmp_name(const struct resolved_path *target)
{
    char token[13];
    return mem_printf("%s%s", target->exists ? TMP_PREFIX : TMP_PREFIX_OF_NEW,
                      token_make(token, sizeof token));
}

bool replace_set_attributes(const struct resolved_path *target, const struct file_job *job, int fd,
                            struct error *err)
{
    if (!xattrs_replace(fd, job->request.xattrs, target->path, err))
        return false;
    return job->request.permissions < 0 || fchmod(fd, (mode_t)job->request.permissions) == 0 ||
           file_fail(err, target->path);
}

static void sibling_close(struct sibling *sibling)
{
    if (sibling->is_named)
        unlinkat(sibling->dir, sibling->name, 0);
    fd_close(&sibling->fd);
    free(STEAL(sibling->name));
    sibling->is_named = false;
}

static bool take_owner(int fd, const struct stat *old)
{
    struct stat new;
    return fstat(fd, &new) == 0 && ((new.st_uid == old->st_uid &&new.st_gid == old->st_gid) ||
                                    fchown(fd, old->st_uid, old->st_gid) == 0);
}

/* False with errno. */
static bool sibling_open(struct sibling *sibling, const struct resolved_path *target, mode_t mode)
{
    sibling->name = replace_tmp_name(target);
    sibling->fd = openat(target->dir, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, mode);
    if (sibling->fd < 0 && errno == EOPNOTSUPP) { /* NFS and gVisor have no O_TMPFILE */
        sibling->fd =
            openat(target->dir, sibling->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        sibling->is_named = sibling->fd >= 0;
    }
    return sibling->fd >= 0 && (!target->exists || take_owner(sibling->fd, &target->status));
}

/* False with errno. AT_EMPTY_PATH would need a capability. */
static bool sibling_publish(struct sibling *sibling, const struct resolved_path *target,
                            int64_t mode)
{
    AUTO_FREE char *source = mem_printf("/proc/self/fd/%d", sibling->fd);
    if (!sibling->is_named &&
        linkat(AT_FDCWD, source, sibling->dir, sibling->name, AT_SYMLINK_FOLLOW) != 0)
        return false;
    sibling->is_named = (mode >= 0 && fchmod(sibling->fd, (mode_t)mode) != 0) ||
                        renameat(sibling->dir, sibling->name, sibling->dir, target->name) != 0;
    return !sibling->is_named;
}

/* Reserves the space first, and cannot be stopped, so that only a kill leaves a mixture. */
static bool overwrite(int fd, int contents, const struct resolved_path *target, struct error *err)
{
    off_t size = lseek(contents, 0, SEEK_END);
    bool is_stored = S_ISREG(target->status.st_mode) && !procfs_holds(fd);
    if (is_stored && size > 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT))
        return file_fail(err, target->path);
    struct copy copy = {.from = contents, .to = fd, .path = target->path};
    return copy_range(&copy, 0, size, err) &&
           (!is_stored || ftruncate(fd, size) == 0 || file_fail(err, target->path));
}

/* An edit reads the target while it fills, so the contents go to another file first. */
static bool replace_in_place(const struct resolved_path *target, struct file_job *job,
                             fill_fn *fill, void *arg, struct error *err)
{
    AUTO_FD int fd = resolved_path_open_data(target, O_WRONLY, err);
    if (fd < 0)
        return false;
    AUTO_FD int contents = unnamed_file_open("/tmp");
    if (contents < 0 && (contents = unnamed_file_open(WORKSPACE)) < 0)
        return file_fail(err, "a temporary file in /tmp or " WORKSPACE);
    if (!fill(arg, contents, err) || !replace_set_attributes(target, job, fd, err) ||
        !overwrite(fd, contents, target, err))
        return false;
    job->answer.size = lseek(contents, 0, SEEK_END);
    return true;
}

static bool is_replaceable(const struct resolved_path *target)
{
    return S_ISREG(target->status.st_mode) && !is_mount_point(target->dir, target->name) &&
           !procfs_holds(target->dir);
}

bool replace_file(const struct resolved_path *target, struct file_job *job, fill_fn *fill,
                  void *arg, struct error *err)
{
    if (target->exists && !is_replaceable(target))
        return replace_in_place(target, job, fill, arg, err);
    if (target->exists && faccessat(target->dir, target->name, W_OK, AT_EACCESS) != 0)
        return file_fail(err, target->path);
    int64_t mode = job->request.permissions;
    if (mode < 0 && target->exists)
        mode = target->status.st_mode & 07777;

    CLEANUP(sibling_close) struct sibling sibling = {.dir = target->dir, .fd = -1};
    if (!sibling_open(&sibling, target, mode < 0 ? 0644 : 0600)) {
        /* EINVAL is for an owner that this user namespace has no id for. */
        if (!target->exists || (errno != EACCES && errno != EPERM && errno != EINVAL))
            return file_fail(err, target->path);
        sibling_close(&sibling);
        return replace_in_place(target, job, fill, arg, err);
    }
    if (!xattrs_replace(sibling.fd, job->request.xattrs, target->path, err) ||
        !fill(arg, sibling.fd, err))
        return false;
    job->answer.size = lseek(sibling.fd, 0, SEEK_END);
    return sibling_publish(&sibling, target, mode) || file_fail(err, target->path);
}
