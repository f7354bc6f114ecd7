#include "worker/backend/bubblewrap/layers.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/loopdev.h"
#include "worker/backend/disk_space.h"

#define DEVICE_LINK "device"
#define POLL_MS 5
#define MAX_STALL_MS 15000   /* of the worker that makes a layer, before others do without */
#define MAX_UNMOUNT_MS 30000 /* it frees a cached inode for each file */
#define MAX_SWEEP_MS 100

char *layer_name(const struct bubblewrap *self, const char *tenant, const char *digest)
{
    return mem_printf(LAYER_PREFIX "%s-%u-%s", tenant, self->uid, digest);
}

static bool lock_within(int fd, int kind, int64_t wait_ms)
{
    for (int64_t until_ms = clock_ms() + wait_ms; flock(fd, kind | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK || clock_ms() >= until_ms)
            return false;
        clock_sleep_ms(1);
    }
    return true;
}

static int reopen_or_attach(int layer, int image, int *number)
{
    *number = (int)disk_read_number(layer, DEVICE_LINK, -1);
    int device = loopdev_reopen(*number, image);
    if (device >= 0)
        return device;
    device = lock_within(image, LOCK_SH, MAX_SWEEP_MS) ? loopdev_attach(image, number) : -1;
    if (device >= 0)
        disk_write_number(layer, DEVICE_LINK, *number);
    return device;
}

/* Two workers may attach a device each, which costs only a second copy in the page cache. */
int layer_open_device(int dir, const char *name, int *number, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    AUTO_FD int layer = openat(dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int image = layer < 0 ? -1 : openat(layer, DISK_IMAGE, O_RDONLY | O_CLOEXEC);
    pthread_mutex_lock(&lock);
    int device = image < 0 ? -1 : reopen_or_attach(layer, image, number);
    if (device < 0)
        error_system(err, "opening %s", name);
    pthread_mutex_unlock(&lock);
    return device;
}

static bool has_mount_in_a_root(const struct profile *profile)
{
    for (size_t i = 0; i < profile->mount_count; i++)
        if (path_below(profile->mounts[i].target, WORKSPACE) ||
            path_below(profile->mounts[i].target, "/tmp"))
            return true;
    return false;
}

/* A fork needs room to copy up any file of its layer, which counts against its limit too. */
static bool suits_profile(const struct profile *profile, const struct sandbox_files *files)
{
    struct sandbox_files twice = {2 * files->disk_bytes, files->entries};
    return sandbox_files_fit(&twice, profile) && !has_mount_in_a_root(profile);
}

static bool is_complete(int dir, const char *name)
{
    AUTO_FREE char *image = path_join(name, DISK_IMAGE);
    return fs_exists(dir, image);
}

static enum layer_state find_layer(struct backend_instance *instance,
                                   const struct sandbox_spec *spec)
{
    const struct sandbox_files *files = &spec->files;
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    if (!self->sweeper || spec->profile->root || clock_ms() < self->no_layers_until_ms ||
        !suits_profile(spec->profile, files))
        return LAYER_UNAVAILABLE;
    AUTO_FREE char *name = layer_name(self, spec->tenant, files->digest);
    if (is_complete(self->dir, name) && utimensat(self->dir, name, NULL, 0) == 0)
        return LAYER_READY;
    struct disk_space space;
    struct error ignored;
    bool has_room = disk_space_measure(&space, self->dir, &ignored) &&
                    disk_space_surplus(&space) >= files->disk_bytes;
    return has_room ? LAYER_MISSING : LAYER_UNAVAILABLE;
}

/* The sweeper may remove the directory at any time before it is locked. */
static int try_claim(int dir, const char *name, time_t *touched)
{
    struct stat status;
    mkdirat(dir, name, 0700);
    *touched = fstatat(dir, name, &status, 0) == 0 ? status.st_mtime : 0;
    AUTO_FD int lock = layer_lock(dir, name);
    return lock >= 0 && futimens(lock, NULL) == 0 && fstat(lock, &status) == 0 && status.st_nlink
               ? fd_steal(&lock)
               : -1;
}

static enum layer_state claim_layer(struct backend_instance *instance,
                                    const struct sandbox_spec *spec, int *claim)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    AUTO_FREE char *name = layer_name(self, spec->tenant, spec->files.digest);
    struct error ignored;
    time_t last_touched = 0;
    int64_t until_ms = clock_ms() + MAX_STALL_MS;
    for (; clock_ms() < until_ms && spec->may_continue(spec->arg, &ignored);
         clock_sleep_ms(POLL_MS)) {
        time_t touched;
        AUTO_FD int lock = try_claim(self->dir, name, &touched);
        if (is_complete(self->dir, name))
            return LAYER_READY;
        if (clock_ms() < self->no_layers_until_ms || !fs_exists(self->dir, name))
            break;
        if (lock >= 0) {
            *claim = fd_steal(&lock);
            return LAYER_MISSING;
        }
        if (touched != last_touched)
            until_ms = clock_ms() + MAX_STALL_MS;
        last_touched = touched;
    }
    return LAYER_UNAVAILABLE;
}

/* The loop device keeps its lock on the image until the file system is unmounted. The sync keeps a
 * crash of the host from leaving a part of an image in the cache. */
static bool publish_layer(struct backend_instance *instance, const char *name, int claim,
                          struct error *err)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    AUTO_FREE char *path = path_join(name, DISK_IMAGE);
    AUTO_FD int image = bubblewrap_open_file(self, name, DISK_IMAGE, O_RDONLY);
    if (image < 0)
        return error_system(err, "opening %s", path);
    if (!instance->backend->check_storage(instance, name, err) ||
        !bubblewrap_kill_guest(self, name, err))
        return false;
    if (!lock_within(image, LOCK_EX, MAX_UNMOUNT_MS))
        return error_system(err, "waiting for %s to be unmounted", path);
    return (fsync(image) == 0 && flock(image, LOCK_UN) == 0 &&
            renameat(self->dir, path, claim, DISK_IMAGE) == 0) ||
           error_system(err, "moving %s to the cache", path);
}

static void suspend_layers(struct backend_instance *instance, const char *tenant,
                           const char *digest, int64_t duration_ms)
{
    struct bubblewrap *self = (struct bubblewrap *)instance;
    AUTO_FREE char *name = layer_name(self, tenant, digest);
    AUTO_FREE char *image = path_join(name, DISK_IMAGE);
    self->no_layers_until_ms = clock_ms() + duration_ms;
    unlinkat(self->dir, image, 0);
}

const struct layer_ops bubblewrap_layer_ops = {
    .find = find_layer,
    .claim = claim_layer,
    .publish = publish_layer,
    .suspend = suspend_layers,
};
