#include "worker/backend/bubblewrap/disk.h"

#include <errno.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "worker/backend/bubblewrap/image.h"
#include "worker/backend/bubblewrap/loopdev.h"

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
        if (mkdirat(dir, names[i], DISK_ROOT_MODE) != 0 ||
            (owner != (uid_t)-1 && fchownat(dir, names[i], owner, owner, 0) != 0))
            return error_system(err, "making its /%s", names[i]);
    return true;
}

/* The loop device keeps the lock, which so tells whether the image is still mounted. */
static bool disk_create(const struct disks *disks, const struct image_template *template,
                        struct disk *disk, struct error *err)
{
    disk->image = openat(disks->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (disk->image < 0 || !image_write(template, disk->image) || flock(disk->image, LOCK_SH) != 0)
        return error_system(err, "making the image of a disk");
    AUTO_FD int device = loopdev_attach(disk->image, &disk->number);
    if (device < 0)
        return error_system(err, "getting a loop device");
    if ((disk->mount = loopdev_mount(disk->number, LOOPDEV_WRITE)) < 0)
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
    if (!disk_create(disks, &disks->template, &disks->next, &ignored) || !disk_sync(&disks->next))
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

static bool hand_over(struct disk *disk, int dir, struct disk_mount *taken, struct error *err)
{
    AUTO_FREE char *image = mem_printf("/proc/self/fd/%d", disk->image);
    AUTO_FREE char *sysfs = mem_printf("/sys/fs/ext4/loop%d", disk->number);
    if (linkat(AT_FDCWD, image, dir, DISK_IMAGE, AT_SYMLINK_FOLLOW) != 0 ||
        symlinkat(sysfs, dir, DISK_SYSFS_LINK) != 0)
        return error_system(err, "linking a disk into its directory");
    *taken = (struct disk_mount){fd_steal(&disk->mount), disk->number};
    return true;
}

bool disks_take(struct disks *disks, int dir, struct disk_mount *taken, struct error *err)
{
    CLEANUP(disk_close) struct disk disk = take_next(disks);
    /* The prepared disk cannot be linked if state_dir has since moved to another file system. */
    if (disk.mount >= 0 && hand_over(&disk, dir, taken, err))
        return true;
    disk_close(&disk);
    return disk_create(disks, &disks->template, &disk, err) && hand_over(&disk, dir, taken, err);
}

bool disks_take_sized(const struct disks *disks, int dir, struct image_size size,
                      struct disk_mount *taken, struct error *err)
{
    CLEANUP(disk_close) struct disk disk = DISK_NONE;
    struct image_template template = {0};
    bool is_made = image_template_make(&template, size, err) &&
                   disk_create(disks, &template, &disk, err) && hand_over(&disk, dir, taken, err);
    free(template.blocks);
    return is_made;
}

bool disk_write_number(int dir, const char *name, int64_t number)
{
    AUTO_FREE char *text = mem_printf("%lld", (long long)number);
    unlinkat(dir, name, 0);
    return symlinkat(text, dir, name) == 0;
}

int64_t disk_read_number(int dir, const char *name, int64_t fallback)
{
    char text[32] = "";
    return readlinkat(dir, name, text, sizeof text - 1) > 0 ? strtoll(text, NULL, 10) : fallback;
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
    if (image_template_make(&disks->template, (struct image_size){size}, err))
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
