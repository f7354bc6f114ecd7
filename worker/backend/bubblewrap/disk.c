#include "worker/backend/bubblewrap/disk.h"

#include <errno.h>
#include <linux/loop.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "worker/backend/bubblewrap/image.h"

#define MAX_TRIES 1000   /* for a free device, which another process may take first */
#define HEAD_START_MS 20 /* for the sandbox that took the last spare to have the machine */

struct disk {
    int image; /* it has no name until a sandbox takes it */
    int number;
    int mount;
};

#define DISK_NONE ((struct disk){-1, -1, -1})

struct disks {
    struct image_template template;
    int folder;
    disk_fill_fn *fill;
    const void *arg;

    pthread_mutex_t lock;
    bool has_maker;
    pthread_t maker;
    struct disk spare; /* the maker's, until it is joined */
};

/* A container's /dev does not gain the devices that the kernel adds. */
static int open_device(int number)
{
    AUTO_FREE char *path = mem_printf("/dev/loop%d", number);
    AUTO_FREE char *about = mem_printf("/sys/block/loop%d/dev", number);
    AUTO_BUF struct buf text = {0};
    if (!fs_exists(AT_FDCWD, path) && fs_read_file(AT_FDCWD, about, &text, 64)) {
        char *colon;
        unsigned major = (unsigned)strtoul(buf_text(&text), &colon, 10);
        mknod(path, S_IFBLK | 0600, makedev(major, (unsigned)strtoul(colon + !!*colon, NULL, 10)));
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

/* Direct I/O keeps a file's contents from being cached twice. */
static int try_attach(int control, int image, int *number)
{
    struct loop_config config = {(unsigned)image, IMAGE_BLOCK_BYTES,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    *number = ioctl(control, LOOP_CTL_GET_FREE);
    AUTO_FD int device = *number < 0 ? -1 : open_device(*number);
    return device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0 ? fd_steal(&device) : -1;
}

static int attach(int image, int *number)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER; /* all would be offered one device */
    AUTO_FD int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    int device = -1;
    pthread_mutex_lock(&turn);
    for (int tries = 0; control >= 0 && tries < MAX_TRIES; tries++)
        if ((device = try_attach(control, image, number)) >= 0 ||
            (errno != EBUSY && errno != ENXIO))
            break;
    pthread_mutex_unlock(&turn);
    return device;
}

/* It waits for no flush of the host's disk, does no work in the background, and gives the room of
 * removed files back. */
static int mount_device(int number)
{
    static const char *const flags[] = {"nobarrier", "noinit_itable", "no_prefetch_block_bitmaps",
                                        "discard"};
    AUTO_FREE char *path = mem_printf("/dev/loop%d", number);
    AUTO_FD int context = fsopen("ext4", FSOPEN_CLOEXEC);
    bool is_set = context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", path, 0) == 0;
    for (size_t i = 0; is_set && i < COUNT_OF(flags); i++)
        is_set = fsconfig(context, FSCONFIG_SET_FLAG, flags[i], NULL, 0) == 0;
    if (!is_set || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}

static void disk_close(struct disk *disk)
{
    fd_close(&disk->mount);
    fd_close(&disk->image);
}

static bool make(const struct disks *disks, struct disk *disk, struct error *err)
{
    disk->image = openat(disks->folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (disk->image < 0 || !image_write(&disks->template, disk->image))
        return error_system(err, "making the image of a disk");
    AUTO_FD int device = attach(disk->image, &disk->number);
    if (device < 0)
        return error_system(err, "getting a loop device");
    if ((disk->mount = mount_device(disk->number)) < 0)
        return error_system(err, "mounting /dev/loop%d", disk->number);
    return disks->fill(disks->arg, disk->mount, err);
}

/* What is still unwritten would be lost if the host's disk filled up while this one waits. */
static bool write_out(const struct disk *disk)
{
    AUTO_FD int root = openat(disk->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return root >= 0 && syncfs(root) == 0;
}

/* If this fails, the next sandbox tries for itself, and is told why. */
static void *make_spare(void *arg)
{
    struct disks *disks = arg;
    struct error ignored;
    clock_sleep_ms(HEAD_START_MS);
    if (!make(disks, &disks->spare, &ignored) || !write_out(&disks->spare))
        disk_close(&disks->spare);
    return NULL;
}

/* Gives none if it is not ready. */
static struct disk take_spare(struct disks *disks)
{
    struct disk disk = DISK_NONE;
    pthread_mutex_lock(&disks->lock);
    if (!disks->has_maker || pthread_tryjoin_np(disks->maker, NULL) == 0) {
        disk = disks->spare;
        disks->spare = DISK_NONE;
        disks->has_maker = pthread_create(&disks->maker, NULL, make_spare, disks) == 0;
    }
    pthread_mutex_unlock(&disks->lock);
    return disk;
}

static bool link_into(const struct disk *disk, int dir)
{
    AUTO_FREE char *image = mem_printf("/proc/self/fd/%d", disk->image);
    AUTO_FREE char *sysfs = mem_printf("/sys/fs/ext4/loop%d", disk->number);
    return linkat(AT_FDCWD, image, dir, DISK_IMAGE, AT_SYMLINK_FOLLOW) == 0 &&
           symlinkat(sysfs, dir, DISK_SYSFS_LINK) == 0;
}

int disks_take(struct disks *disks, const char *name, struct error *err)
{
    CLEANUP(disk_close) struct disk disk = take_spare(disks);
    AUTO_FD int dir = openat(disks->folder, name, O_PATH | O_CLOEXEC);
    /* The spare cannot be linked if state_dir has moved to another file system since. */
    if (disk.mount >= 0 && link_into(&disk, dir))
        return fd_steal(&disk.mount);
    disk_close(&disk);
    if (!make(disks, &disk, err))
        return -1;
    if (link_into(&disk, dir))
        return fd_steal(&disk.mount);
    error_system(err, "putting a disk in the folder of %s", name);
    return -1;
}

/* To ext4, a failed write of a file's data is a warning, and one of its own is an error. */
bool disk_check(const char *folder, bool *has_lost_data, struct error *err)
{
    static const char *const counters[] = {"warning_count", "errors_count"};
    *has_lost_data = false;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        AUTO_FREE char *path = mem_printf("%s/" DISK_SYSFS_LINK "/%s", folder, counters[i]);
        AUTO_BUF struct buf count = {0};
        if (fs_read_file(AT_FDCWD, path, &count, 64))
            *has_lost_data |= *buf_text(&count) != '0';
        else if (errno != ENOENT && errno != ENOTDIR)
            return error_system(err, "reading %s", path);
    }
    return true;
}

struct disks *disks_new(int folder, int64_t size, disk_fill_fn *fill, const void *arg,
                        struct error *err)
{
    struct disks *disks = mem_alloc(sizeof *disks);
    *disks = (struct disks){.folder = folder,
                            .fill = fill,
                            .arg = arg,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .spare = DISK_NONE};
    if (image_template_make(&disks->template, size, err))
        return disks;
    disks_free(disks);
    return NULL;
}

void disks_free(struct disks *disks)
{
    if (!disks)
        return;
    if (disks->has_maker)
        pthread_join(disks->maker, NULL);
    disk_close(&disks->spare);
    image_template_free(&disks->template);
    free(disks);
}
