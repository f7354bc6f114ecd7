#include "worker/backend/bubblewrap/loopdev.h"

#include <errno.h>
#include <linux/loop.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "worker/backend/bubblewrap/image.h"

#define MAX_TRIES 1000 /* for a free device, which another process may take first */

/* Creates the device node if needed: a container's /dev does not show new loop devices. */
static int open_device(int number, int flags)
{
    AUTO_FREE char *path = mem_printf("/dev/loop%d", number);
    AUTO_FREE char *about = mem_printf("/sys/block/loop%d/dev", number);
    AUTO_BUF struct buf text = {0};
    if (!fs_exists(AT_FDCWD, path) && fs_read_file(AT_FDCWD, about, &text, 64)) {
        char *colon;
        unsigned major = (unsigned)strtoul(buf_text(&text), &colon, 10);
        mknod(path, S_IFBLK | 0600, makedev(major, (unsigned)strtoul(colon + !!*colon, NULL, 10)));
    }
    return open(path, flags | O_CLOEXEC);
}

/* Direct I/O keeps a file's contents from being cached twice. */
static int try_attach(int control, int image, int *number)
{
    struct loop_config config = {(unsigned)image, IMAGE_BLOCK_BYTES,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    *number = ioctl(control, LOOP_CTL_GET_FREE);
    AUTO_FD int device = *number < 0 ? -1 : open_device(*number, O_RDWR);
    return device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0 ? fd_steal(&device) : -1;
}

int loopdev_attach(int image, int *number)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* GET_FREE does not reserve */
    AUTO_FD int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    int device = -1;
    pthread_mutex_lock(&lock);
    for (int tries = 0; control >= 0 && tries < MAX_TRIES; tries++)
        if ((device = try_attach(control, image, number)) >= 0 ||
            (errno != EBUSY && errno != ENXIO))
            break;
    pthread_mutex_unlock(&lock);
    return device;
}

int loopdev_reopen(int number, int image)
{
    struct loop_info64 info;
    struct stat status;
    AUTO_FD int device = open_device(number, O_RDONLY);
    if (device < 0 || ioctl(device, LOOP_GET_STATUS64, &info) != 0 || fstat(image, &status) != 0)
        return -1;
    errno = ESTALE;
    return info.lo_device == status.st_dev && info.lo_inode == status.st_ino ? fd_steal(&device)
                                                                             : -1;
}

/* The options avoid flushes of the host's disk and background I/O, and punch holes in the image
 * when files are deleted. */
int loopdev_mount(int number, enum loopdev_access access)
{
    const char *const flags[] = {"nobarrier", "noinit_itable", "no_prefetch_block_bitmaps",
                                 access == LOOPDEV_READ ? "ro" : "discard"};
    AUTO_FREE char *path = mem_printf("/dev/loop%d", number);
    AUTO_FD int context = fsopen("ext4", FSOPEN_CLOEXEC);
    bool is_set = context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", path, 0) == 0;
    for (size_t i = 0; is_set && i < COUNT_OF(flags); i++)
        is_set = fsconfig(context, FSCONFIG_SET_FLAG, flags[i], NULL, 0) == 0;
    if (!is_set || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC,
                   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                       (access == LOOPDEV_WRITE ? 0 : MOUNT_ATTR_RDONLY));
}
