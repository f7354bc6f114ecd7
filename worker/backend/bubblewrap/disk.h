/* Enforces workspace_mb: each sandbox gets an ext4 file system of that size, in a sparse file
 * behind a loop device. No cleanup is needed: it is mounted only in the sandbox, and the kernel
 * frees the device with that mount. Requires root. */
#pragma once

#include "lib/util/error.h"

/* In a sandbox's directory. */
#define DISK_IMAGE "disk"
#define DISK_SYSFS_LINK "disk-health"

/* Creates disks, and prepares the next one in the background. Thread-safe. */
struct disks;

/* `dir` holds the sandboxes' directories. NULL on failure. */
struct disks *disks_new(int dir, int64_t size, uid_t owner, struct error *err);
void disks_free(struct disks *disks);

/* Creates workspace/ and tmp/ in `dir`. An `owner` of -1 leaves them to the caller's user. */
bool disk_make_dirs(int dir, uid_t owner, struct error *err);

/* Creates the disk of sandbox `name`. Returns a detached mount for move_mount, or -1. */
int disks_take(struct disks *disks, const char *name, struct error *err);

/* Detects failed writeback on a running sandbox's disk, as when the host's disk is full. The
 * writing program has seen no error. A sandbox without a disk never reports a loss. */
bool disk_check(const char *dir, bool *has_lost_data, struct error *err);
