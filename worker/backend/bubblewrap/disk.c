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
#include "worker/backend/bubblewrap/image.h"

#define MAX_TRIES 1000      /* for a free device, which another process may take first */
#define PREPARE_DELAY_MS 20 /* leaves the CPU to the sandbox that is starting */

struct disk {
    int image; /* an O_TMPFILE until a sandbox takes it */
    int number;
    int mount;
};

#define DISK_NONE ((struct disk){-1, -1, -1})

struct disks {
    struct image_template template;
    int dir;
    uid_t owner;

    pthread_mutex_t lock;
    bool has_thread;
    pthread_t thread;
    struct disk next; /* owned by the thread until it is joined */
};

/* Creates the device node if needed: a container's /dev does not show new loop devices. */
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

/* The options avoid flushes of the host's disk and background I/O, and punch holes in the image
 * when files are deleted. */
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

bool disk_make_dirs(int dir, uid_t owner, struct error *err)
{
    static const char *const names[] = {"workspace", "tmp"};
    if (fchmodat(dir, ".", 0711, 0) != 0)
        return error_system(err, "setting the mode of its directory");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (mkdirat(dir, names[i], 0700) != 0 ||
            (owner != (uid_t)-1 && fchownat(dir, names[i], owner, owner, 0) != 0))
            return error_system(err, "making its /%s", names[i]);
    return true;
}

static bool disk_create(const struct disks *disks, struct disk *disk, struct error *err)
{
    disk->image = openat(disks->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (disk->image < 0 || !image_write(&disks->template, disk->image))
        return error_system(err, "making the image of a disk");
    AUTO_FD int device = attach(disk->image, &disk->number);
    if (device < 0)
        return error_system(err, "getting a loop device");
    if ((disk->mount = mount_device(disk->number)) < 0)
        return error_system(err, "mounting /dev/loop%d", disk->number);
    return disk_make_dirs(disk->mount, disks->owner, err);
}

/* Dirty pages would be lost if the host's disk filled up while the prepared disk is unused. */
static bool disk_sync(const struct disk *disk)
{
    AUTO_FD int root = openat(disk->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return root >= 0 && syncfs(root) == 0;
}

/* Errors are ignored: the next sandbox then creates its own disk, and reports the error. */
static void *prepare_next(void *arg)
{
    struct disks *disks = arg;
    struct error ignored;
    clock_sleep_ms(PREPARE_DELAY_MS);
    if (!disk_create(disks, &disks->next, &ignored) || !disk_sync(&disks->next))
        disk_close(&disks->next);
    return NULL;
}

/* Returns DISK_NONE if no disk is ready yet. */
static struct disk take_next(struct disks *disks)
{
    struct disk disk = DISK_NONE;
    pthread_mutex_lock(&disks->lock);
    if (!disks->has_thread || pthread_tryjoin_np(disks->thread, NULL) == 0) {
        disk = disks->next;
        disks->next = DISK_NONE;
        disks->has_thread = pthread_create(&disks->thread, NULL, prepare_next, disks) == 0;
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
    CLEANUP(disk_close) struct disk disk = take_next(disks);
    AUTO_FD int dir = openat(disks->dir, name, O_PATH | O_CLOEXEC);
    /* The prepared disk cannot be linked if state_dir has since moved to another file system. */
    if (disk.mount >= 0 && link_into(&disk, dir))
        return fd_steal(&disk.mount);
    disk_close(&disk);
    if (!disk_create(disks, &disk, err))
        return -1;
    if (link_into(&disk, dir))
        return fd_steal(&disk.mount);
    error_system(err, "linking a disk into the directory of %s", name);
    return -1;
}

/* ext4 counts a failed data write as a warning, and a failed metadata write as an error. */
bool disk_check(const char *dir, bool *has_lost_data, struct error *err)
{
    static const char *const counters[] = {"warning_count", "errors_count"};
    *has_lost_data = false;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        AUTO_FREE char *path = mem_printf("%s/" DISK_SYSFS_LINK "/%s", dir, counters[i]);
        AUTO_BUF struct buf count = {0};
        if (fs_read_file(AT_FDCWD, path, &count, 64))
            *has_lost_data = *has_lost_data || *buf_text(&count) != '0';
        else if (errno != ENOENT && errno != ENOTDIR)
            return error_system(err, "reading %s", path);
    }
    return true;
}

struct disks *disks_new(int dir, int64_t size, uid_t owner, struct error *err)
{
    struct disks *disks = mem_alloc(sizeof *disks);
    *disks = (struct disks){
        .dir = dir, .owner = owner, .lock = PTHREAD_MUTEX_INITIALIZER, .next = DISK_NONE};
    if (image_template_make(&disks->template, size, err))
        return disks;
    disks_free(disks);
    return NULL;
}

void disks_free(struct disks *disks)
{
    if (!disks)
        return;
    if (disks->has_thread)
        pthread_join(disks->thread, NULL);
    disk_close(&disks->next);
    free(disks->template.blocks);
    free(disks);
}
