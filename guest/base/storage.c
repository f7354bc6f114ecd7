#include "guest/base/storage.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guest/base/lock.h"
#include "guest/base/proctree.h"
#include "lib/fs/fs.h"
#include "lib/util/path.h"

/* syncfs reports each write error once to each open file, so the guest has its own: a child may be
 * killed after it has consumed the error. */
static int child_fd = -1;
static int guest_fd = -1;
static bool counts_links;   /* some file systems give every directory 0 */
static atomic_int *failure; /* an errno, shared with the children; ENOENT for a deleted workspace */

bool storage_start(bool flushes, int upper, struct error *err)
{
    struct stat status;
    counts_links = stat(WORKSPACE, &status) == 0 && status.st_nlink > 0;
    failure =
        mmap(NULL, sizeof *failure, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (failure == MAP_FAILED)
        return error_system(err, "mapping a page");
    if (flushes) {
        const char *disk = upper >= 0 ? "." : WORKSPACE;
        child_fd = openat(upper, disk, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        guest_fd = openat(upper, disk, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (child_fd < 0 || guest_fd < 0)
            return error_system(err, "opening " WORKSPACE);
    }
    return true;
}

int storage_child_fd(void)
{
    return child_fd;
}

static bool is_intact(int fd)
{
    struct stat status;
    if (fd >= 0 && syncfs(fd) != 0)
        *failure = errno;
    else if (counts_links && stat(WORKSPACE, &status) == 0 && status.st_nlink == 0)
        *failure = ENOENT;
    return !*failure;
}

/* The children share child_fd, so only one is told of an error. Under the lock it records that
 * before another can conclude that there was none. */
void storage_check_in_child(bool may_have_written)
{
    int fd = may_have_written ? child_fd : -1;
    if (fd >= 0)
        lock_acquire(LOCK_STORAGE_CHECK);
    bool ok = is_intact(fd);
    if (fd >= 0)
        lock_release(LOCK_STORAGE_CHECK);
    if (ok)
        return;
    kill(getppid(), SIGCHLD); /* wakes the guest's loop */
    for (;;)
        pause();
}

void storage_check(void)
{
    is_intact(guest_fd);
    storage_exit_if_lost();
}

void storage_check_exists(void)
{
    is_intact(-1);
    storage_exit_if_lost();
}

void storage_exit_if_lost(void)
{
    if (!*failure)
        return;
    if (*failure == ENOENT)
        fputs("boxfleet-guest: " WORKSPACE " was deleted on the host\n", stderr);
    else
        fprintf(stderr,
                "boxfleet-guest: the sandbox has lost writes (%s), as the disk of state_dir is "
                "full or failing. Make room on that disk\n",
                strerror(*failure));
    proctree_exit_guest();
}
