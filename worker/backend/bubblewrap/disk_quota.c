#include "worker/backend/bubblewrap/disk_quota.h"

#include <errno.h>
#include <limits.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/stoppable.h"
#include "lib/util/text.h"
#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/image.h"
#include "worker/backend/disk_space.h"

#define MIN_INTERVAL_MS 100
#define MAX_INTERVAL_MS 5000
#define MAX_BYTES_PER_MS (4 * MIB) /* the expected peak write rate of all sandboxes */
#define IDLE_FACTOR 50             /* the thread uses at most this fraction of a core */
#define MIN_AMPLE_BYTES (4 * GIB)
#define MAX_SKIPS 5

struct disk_quota {
    int dir;
    struct stoppable thread;
};

struct usage {
    int64_t size; /* 0 if the sandbox has no mounted disk */
    int64_t used;
};

static struct usage usage_of(int mount)
{
    struct statvfs status;
    if (mount < 0 || fstatvfs(mount, &status) != 0)
        return (struct usage){0};
    return (struct usage){.size = (int64_t)status.f_blocks * IMAGE_BLOCK_BYTES,
                          .used = (int64_t)(status.f_blocks - status.f_bfree) * IMAGE_BLOCK_BYTES};
}

static int64_t default_reserve(int64_t size)
{
    return MIN(size / 50, 16 * MIB);
}

/* The caller holds the mount open, so that the loop device cannot be reused meanwhile. */
static void set_limit(int dir, const char *name, struct usage usage, const struct disk_space *space)
{
    int64_t available = usage.size - usage.used;
    int64_t withheld = available - MIN(available, disk_space_allowance(space, usage.used));
    AUTO_FREE char *link = path_join(name, DISK_LIMIT_LINK);
    int64_t excess = usage.size - disk_read_number(dir, link, usage.size);
    withheld = MAX(withheld, MAX(excess, default_reserve(usage.size)));
    AUTO_FREE char *value = mem_printf("%lld", (long long)(withheld / IMAGE_BLOCK_BYTES));
    AUTO_FREE char *path = mem_printf("%s/" DISK_SYSFS_LINK "/reserved_clusters", name);
    AUTO_FD int setting = openat(dir, path, O_WRONLY | O_CLOEXEC);
    if (setting >= 0)
        fs_write_all(setting, bytes_of(value));
}

void disk_quota_apply(int dir, const char *name, int mount)
{
    struct disk_space space;
    struct error ignored;
    if (disk_space_measure(&space, dir, &ignored))
        set_limit(dir, name, usage_of(mount), &space);
}

/* -1 unless the sandbox runs, and writes to the loop device that its directory names. */
static int open_mount(int dir, const char *name)
{
    char expected[PATH_MAX] = "";
    char found[PATH_MAX] = "";
    AUTO_FREE char *link = path_join(name, DISK_SYSFS_LINK);
    if (!text_starts(name, "bf-") || readlinkat(dir, link, expected, sizeof expected - 1) < 0)
        return -1;
    AUTO_FREE char *layer = path_join(name, DISK_LAYER_LINK);
    pid_t guest = bubblewrap_guest_pid(dir, name);
    AUTO_FREE char *path = fs_exists(dir, layer)
                               ? mem_printf("/proc/%d/fd/%d", guest, BWRAP_FD_UPPER)
                               : mem_printf("/proc/%d/root" WORKSPACE, guest);
    AUTO_FD int mount = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (mount < 0 || fstat(mount, &status) != 0)
        return -1;
    AUTO_FREE char *device =
        mem_printf("/sys/dev/block/%u:%u", major(status.st_dev), minor(status.st_dev));
    if (readlink(device, found, sizeof found - 1) < 0 ||
        !text_equal(path_base(found), path_base(expected)))
        return -1;
    return fd_steal(&mount);
}

bool disk_quota_restrict(int dir, const char *name, int64_t workspace_bytes, int64_t used_elsewhere)
{
    /* As on a disk of that size: its inode tables, and ext4's own reserve. */
    int64_t overhead = workspace_bytes / WORKSPACE_BYTES_PER_ENTRY * IMAGE_INODE_BYTES +
                       default_reserve(workspace_bytes);
    AUTO_FREE char *link = path_join(name, DISK_LIMIT_LINK);
    if (!disk_write_number(dir, link, workspace_bytes - overhead - used_elsewhere))
        return false;
    AUTO_FD int mount = open_mount(dir, name);
    if (mount >= 0)
        disk_quota_apply(dir, name, mount);
    return true;
}

/* Bytes allocated in the sandbox but not yet on the host: dirty pages and fallocated blocks. */
static int64_t pending_bytes(int dir, const char *name, struct usage usage)
{
    AUTO_FREE char *path = path_join(name, DISK_IMAGE);
    struct stat image;
    if (!usage.size || fstatat(dir, path, &image, 0) != 0)
        return 0;
    return MAX(usage.used - image.st_blocks * 512, 0);
}

/* Returns the bytes that are left outside the reserve, once pending writes are done. */
static int64_t update_limits(int dir)
{
    struct disk_space space;
    struct error ignored; /* the worker's probe of state_dir reports it */
    AUTO_NAMES struct names names = {0};
    if (!disk_space_measure(&space, dir, &ignored) || !fs_list(dir, &names, &ignored))
        return 0;
    AUTO_FREE struct usage *usages = mem_alloc((names.count + 1) * sizeof *usages);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FD int mount = open_mount(dir, names.items[i]);
        usages[i] = usage_of(mount);
        space.free -= pending_bytes(dir, names.items[i], usages[i]);
    }
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FD int mount = usages[i].size ? open_mount(dir, names.items[i]) : -1;
        if (mount >= 0)
            set_limit(dir, names.items[i], usages[i], &space);
    }
    return space.free - space.reserve;
}

static int64_t thread_cpu_us(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

static int64_t headroom_of(int dir)
{
    struct disk_space space;
    struct error ignored;
    return disk_space_measure(&space, dir, &ignored) ? space.free - space.reserve : 0;
}

/* update_limits visits every sandbox, which would be most of an idle worker's CPU time. So up to
 * MAX_SKIPS updates are skipped while free space is ample and steady. */
static void *run(void *arg)
{
    struct disk_quota *quota = arg;
    for (;;) {
        int64_t began_us = thread_cpu_us();
        int64_t headroom = headroom_of(quota->dir);
        int64_t left = update_limits(quota->dir);
        int max_skips = left >= MIN_AMPLE_BYTES ? MAX_SKIPS : 0;
        int64_t wait_ms = MAX(MIN(left / MAX_BYTES_PER_MS, MAX_INTERVAL_MS), MIN_INTERVAL_MS);
        wait_ms = MAX(wait_ms, IDLE_FACTOR * (thread_cpu_us() - began_us) / 1000);
        int skips = 0;
        do {
            if (!stoppable_sleep(&quota->thread, wait_ms))
                return NULL;
        } while (skips++ < max_skips && llabs(headroom_of(quota->dir) - headroom) < headroom / 256);
    }
}

struct disk_quota *disk_quota_start(int dir)
{
    AUTO_FREE struct disk_quota *quota = mem_alloc(sizeof *quota);
    quota->dir = dir;
    return stoppable_start(&quota->thread, run, quota) ? STEAL(quota) : NULL;
}

void disk_quota_stop(struct disk_quota *quota)
{
    if (!quota)
        return;
    stoppable_stop(&quota->thread);
    free(quota);
}
