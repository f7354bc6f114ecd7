#include "worker/backend/bubblewrap/volume.h"

#include <sys/mount.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "proto/paths.h"
#include "worker/backend/bubblewrap/layers.h"
#include "worker/backend/bubblewrap/loopdev.h"
#include "worker/backend/bubblewrap/rootfs.h"
#include "worker/backend/disk_space.h"

#define SPARE_INODES 256
#define SPARE_BYTES (32 * MIB)
#define GROUP_BYTES (128 * MIB)
#define INODES_LOST_PER_GROUP 16 /* by rounding */

/* Spare bytes cost nothing, as limit_storage withholds them. Spare inodes cannot be withheld. With
 * many hard links the files' estimate is far too high, but no more than the host has can fit. */
static struct image_size size_for(const struct sandbox_spec *spec, const struct bubblewrap *self)
{
    const struct sandbox_files *files = &spec->files;
    struct error ignored;
    struct disk_space host = {.total = INT64_MAX};
    disk_space_measure(&host, self->dir, &ignored);
    int64_t needed = MIN(files->disk_bytes, host.total);
    int64_t limit = spec->profile->workspace_mb * MIB;
    int64_t inodes = MAX(files->entries + SPARE_INODES, limit / WORKSPACE_BYTES_PER_ENTRY);
    int64_t bytes = MAX(needed + needed / 8, limit) + SPARE_BYTES;
    /* A group has no more inodes than blocks. */
    bytes = MAX(bytes + inodes * IMAGE_INODE_BYTES, (inodes + inodes / 8) * IMAGE_BLOCK_BYTES);
    return (struct image_size){bytes / MIB * MIB,
                               inodes + bytes / GROUP_BYTES * INODES_LOST_PER_GROUP};
}

/* The guest's descriptor is on a mount that is attached nowhere, like those of an overlay. */
static bool add_chunk_lists(struct volume *volume, uid_t owner, struct error *err)
{
    AUTO_FD int mount = loopdev_mount(volume->disk.number, LOOPDEV_WRITE);
    if (mount >= 0 && mkdirat(mount, CHUNKS_DIR, 0700) == 0 &&
        fchownat(mount, CHUNKS_DIR, owner, owner, 0) == 0)
        volume->chunk_lists = openat(mount, CHUNKS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return volume->chunk_lists >= 0 || error_system(err, "making " CHUNKS_DIR "/ on its disk");
}

static bool add_layer(struct volume *volume, const struct bubblewrap *self,
                      const struct sandbox_spec *spec, int dir, struct error *err)
{
    AUTO_FREE char *name = layer_name(self, spec->tenant, spec->files.digest);
    AUTO_FREE char *link = path_join("..", name);
    int number;
    AUTO_FD int device = layer_open_device(self->dir, name, &number, err);
    if (device < 0 || !overlay_prepare(&volume->overlay, number, &volume->disk, err))
        return false;
    int64_t limit = spec->profile->workspace_mb * MIB;
    return (symlinkat(link, dir, DISK_LAYER_LINK) == 0 &&
            disk_quota_restrict(self->dir, spec->name, limit, volume->overlay.lower_bytes)) ||
           error_system(err, "recording its layer");
}

static bool take_disk(struct volume *volume, const struct bubblewrap *self,
                      const struct sandbox_spec *spec, int dir, struct error *err)
{
    int64_t size_mb = spec->profile->workspace_mb;
    if (!sandbox_files_fit(&spec->files, spec->profile))
        return disks_take_sized(self->disks, dir, size_for(spec, self), &volume->disk, err);
    if (size_mb != self->instance.profile->workspace_mb)
        return disks_take_sized(self->disks, dir, (struct image_size){size_mb * MIB}, &volume->disk,
                                err);
    return disks_take(self->disks, dir, &volume->disk, err);
}

static bool add_disk(struct volume *volume, const struct bubblewrap *self,
                     const struct sandbox_spec *spec, int dir, struct error *err)
{
    if (!take_disk(volume, self, spec, dir, err) ||
        (spec->files.mode == FILES_FOR_LAYER && !add_chunk_lists(volume, self->uid, err)) ||
        (spec->files.mode == FILES_FROM_LAYER && !add_layer(volume, self, spec, dir, err)))
        return false;
    disk_quota_apply(self->dir, spec->name, volume->disk.mount);
    return true;
}

static int open_dir(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static bool add_rootfs(struct volume *volume, const struct bubblewrap *self, int dir, int image,
                       struct error *err)
{
    AUTO_FD int plain = self->disks ? -1 : open_dir(dir, VOLUME_DIR);
    if (!self->disks && !disk_make_dirs(plain, self->uid, err))
        return false;
    AUTO_FD int empty = image < 0 && mkdirat(dir, "empty", 0755) == 0 ? open_dir(dir, "empty") : -1;
    return rootfs_prepare(&volume->rootfs, self->disks ? volume->disk.mount : plain,
                          volume->disk.number, image < 0 ? empty : image,
                          (uid_t)self->instance.host->config->image_uid_base, err);
}

bool volume_create(struct volume *volume, const struct bubblewrap *self,
                   const struct sandbox_spec *spec, int image, struct error *err)
{
    AUTO_FREE char *path = path_join(self->path, spec->name);
    AUTO_FD int dir = mkdir(path, 0711) == 0 ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (dir < 0)
        return error_system(err, "making %s", path);
    if (!self->disks && !spec->profile->root)
        return disk_make_dirs(dir, self->uid, err);
    if (fchmodat(dir, ".", 0711, 0) != 0 || mkdirat(dir, VOLUME_DIR, 0700) != 0)
        return error_system(err, "making %s/" VOLUME_DIR, path);
    return (!self->disks || add_disk(volume, self, spec, dir, err)) &&
           (!spec->profile->root || add_rootfs(volume, self, dir, image, err));
}

bool volume_needs_mount(const struct volume *volume)
{
    return volume->disk.mount >= 0 || volume->rootfs.lower >= 0;
}

bool volume_mount(const struct volume *volume)
{
    if (volume->disk.mount >= 0 &&
        move_mount(volume->disk.mount, "", AT_FDCWD, VOLUME_DIR, MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return false;
    if (volume->rootfs.lower >= 0)
        return rootfs_mount(&volume->rootfs, VOLUME_DIR);
    return volume->overlay.lower < 0 || overlay_mount(&volume->overlay, VOLUME_DIR);
}

const char *volume_roots_dir(const struct volume *volume)
{
    if (volume->overlay.lower >= 0)
        return VOLUME_DIR "/" OVERLAY_DIR;
    return volume_needs_mount(volume) ? VOLUME_DIR : "";
}

void volume_close(struct volume *volume)
{
    fd_close(&volume->disk.mount);
    fd_close(&volume->chunk_lists);
    overlay_close(&volume->overlay);
    overlay_close(&volume->rootfs);
}
