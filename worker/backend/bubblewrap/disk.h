/* Enforces workspace_mb: each sandbox gets an ext4 file system of that size, in a sparse file
 * behind a loop device. No cleanup is needed: it is mounted only in the sandbox, and the kernel
 * frees the device with that mount. Requires root. */
#pragma once

#include "worker/backend/bubblewrap/image.h"

/* In a sandbox's directory. */
#define DISK_IMAGE "disk"
#define DISK_SYSFS_LINK "disk-health"
#define DISK_LIMIT_LINK "disk-limit"
#define DISK_LAYER_LINK "layer"

#define DISK_ROOT_MODE 0700 /* of workspace/ and tmp/ */

/* Creates disks, and prepares the next one in the background. Thread-safe. */
struct disks;

/* `dir` holds the sandboxes' directories. NULL on failure. */
struct disks *disks_new(int dir, int64_t size, uid_t owner, struct error *err);
void disks_free(struct disks *disks);

/* Creates workspace/ and tmp/ in `dir`. An `owner` of -1 leaves them to the caller's user. */
bool disk_make_dirs(int dir, uid_t owner, struct error *err);

struct disk_mount {
    int mount;  /* detached, for move_mount. The caller closes it. */
    int number; /* of its loop device */
};

/* Creates the disk of the sandbox whose directory is `dir`. */
bool disks_take(struct disks *disks, int dir, struct disk_mount *taken, struct error *err);

/* The same with a size of its own, which takes a run of mke2fs. */
bool disks_take_sized(const struct disks *disks, int dir, struct image_size size,
                      struct disk_mount *taken, struct error *err);

/* A number that is kept as a symlink's target, which needs no free block. */
bool disk_write_number(int dir, const char *name, int64_t number);
int64_t disk_read_number(int dir, const char *name, int64_t fallback);

/* Detects failed writeback on a running sandbox's disk, as when the host's disk is full. The
 * writing program has seen no error. A sandbox without a disk never reports a loss. */
bool disk_check(const char *dir, bool *has_lost_data, struct error *err);
