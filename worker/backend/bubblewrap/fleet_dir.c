/* The fleet's directory under state_dir. It is recreated if it is deleted, replaced or
 * unmounted. */
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "worker/backend/bubblewrap/bubblewrap.h"

/* The reach includes the directory's inode. A recreated directory keeps the original number in this
 * symlink, so that workers which start later get the same reach as the running ones. */
#define INODE_LINK "first-inode"

static int make_and_open(const struct bubblewrap *self, struct error *err)
{
    if (!fs_make_dirs(self->instance.host->state_dir, 0755, err))
        return -1;
    if (mkdir(self->path, 0711) == 0) {
        chmod(self->path, 0711);
    } else if (errno != EEXIST) {
        error_system(err, "making %s", self->path);
        return -1;
    }
    int dir = open(self->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        error_system(err, "opening %s", self->path);
    return dir;
}

bool bubblewrap_open_dir(struct bubblewrap *self, struct error *err)
{
    struct stat status;
    char inode[32] = "";
    if ((self->dir = make_and_open(self, err)) < 0)
        return false;
    if (fstat(self->dir, &status) != 0 ||
        (readlinkat(self->dir, INODE_LINK, inode, sizeof inode - 1) < 0 && errno != ENOENT))
        return error_system(err, "examining %s", self->path);
    self->first_inode = *inode ? strtoull(inode, NULL, 10) : status.st_ino;

    /* Workers have the same reach if they share the directory and a PID namespace, as one user. */
    char host[HOST_NAME_MAX + 1] = "";
    struct stat processes = {0};
    gethostname(host, sizeof host - 1);
    stat("/proc/self/ns/pid", &processes);
    AUTO_FREE char *identity = mem_printf("%s %s %llu %llu %u", host, self->path, self->first_inode,
                                          (unsigned long long)processes.st_ino, geteuid());
    instance_set_reach(&self->instance, identity);
    return true;
}

bool bubblewrap_repair_dir(const struct bubblewrap *self, struct error *err)
{
    if (fs_is_same(self->dir, self->path))
        return true;
    AUTO_FD int dir = make_and_open(self, err);
    if (dir < 0)
        return error_prefix(err, "state_dir");
    AUTO_FREE char *inode = mem_printf("%llu", self->first_inode);
    /* dup3 keeps the descriptor's number, which other threads are using. */
    if ((symlinkat(inode, dir, INODE_LINK) != 0 && errno != EEXIST) ||
        dup3(dir, self->dir, O_CLOEXEC) < 0)
        return error_system(err, "state_dir: making %s again", self->path);
    log_warning("%s was deleted, replaced or unmounted: new sandboxes go to a new directory there",
                self->path);
    return true;
}
