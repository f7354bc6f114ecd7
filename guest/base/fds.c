#include "guest/base/fds.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest/base/identity.h"
#include "guest/base/lock.h"
#include "guest/base/storage.h"
#include "lib/util/token.h"
#include "proto/paths.h"

#define MAX_GUEST_FDS 4096

static struct rlimit original_limit;
static int null_fd = -1;

bool fds_init(struct error *err)
{
    null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return null_fd >= 0 || error_system(err, "opening /dev/null");
}

int fds_open_null(void)
{
    return fcntl(null_fd, F_DUPFD_CLOEXEC, 0);
}

bool pipe_open(int ends[2], int own_end, struct error *err)
{
    if (pipe2(ends, O_CLOEXEC) != 0 || fcntl(ends[own_end], F_SETFL, O_NONBLOCK) != 0)
        return error_system(err, "making a pipe");
    if (identity_has_root())
        fchmod(ends[0], 0666);
    return true;
}

void fds_keep_only(const int *kept, size_t count)
{
    int highest = MAX(STDERR_FILENO, MAX(storage_child_fd(), lock_fd()));
    for (size_t i = 0; i < count; i++)
        highest = MAX(highest, kept[i]);
    closefrom(highest + 1);
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++) {
        bool keep = fd == storage_child_fd() || fd == lock_fd();
        for (size_t i = 0; i < count; i++)
            keep |= kept[i] == fd;
        if (!keep)
            close(fd);
    }
}

void fds_raise_limit(void)
{
    getrlimit(RLIMIT_NOFILE, &original_limit);
    struct rlimit limit = original_limit;
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, MAX_GUEST_FDS));
    setrlimit(RLIMIT_NOFILE, &limit);
}

void fds_restore_limit(void)
{
    setrlimit(RLIMIT_NOFILE, &original_limit);
}

int unnamed_file_open(const char *path)
{
    int fd = open(path, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd >= 0 || errno != EOPNOTSUPP) /* NFS and gVisor have no O_TMPFILE */
        return fd;
    char token[13];
    AUTO_FREE char *name = mem_printf("%s/" OWN_DIR "-%s", path, token_make(token, sizeof token));
    fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        unlink(name);
    return fd;
}

bool regular_file_read(int dir, const char *name, struct buf *out, size_t max_len)
{
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        return fs_read_all(fd, out, max_len);
    if (fd >= 0 || errno == ELOOP || errno == ENXIO)
        errno = EINVAL;
    return false;
}

bool is_mount_point(int dir, const char *name)
{
    struct statx own;
    struct stat parent;
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &own) != 0)
        return false;
    if (own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return own.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return S_ISDIR(own.stx_mode) && fstat(dir, &parent) == 0 &&
           parent.st_dev != makedev(own.stx_dev_major, own.stx_dev_minor);
}

bool workspace_reclaim(void)
{
    struct stat status;
    return stat(WORKSPACE, &status) == 0 && S_ISDIR(status.st_mode) &&
           ((status.st_mode & S_IRWXU) == S_IRWXU ||
            chmod(WORKSPACE, (status.st_mode & 07777) | S_IRWXU) == 0);
}

int workspace_open(struct error *err)
{
    workspace_reclaim();
    int fd = open(WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        error_system(err, "opening " WORKSPACE);
    return fd;
}
