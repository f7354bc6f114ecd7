/* A profile's workspace_mb, for sandboxes on this host: each gets an ext4 file system of that size,
 * in a sparse file behind a loop device. Nothing ever has to be undone. The file system is mounted
 * nowhere but in the sandbox, and the kernel frees the device when that mount is gone. It all needs
 * root. */
#pragma once

#include "lib/util/error.h"

/* In a sandbox's folder. */
#define DISK_IMAGE "disk"
#define DISK_SYSFS_LINK "disk-health"

/* Makes disks, and keeps the next one ready. Many threads may use it. */
struct disks;

/* Puts what a new disk is to hold in `root`. */
typedef bool disk_fill_fn(const void *arg, int root, struct error *err);

/* `folder` holds the sandboxes' folders. NULL on failure. */
struct disks *disks_new(int folder, int64_t size, disk_fill_fn *fill, const void *arg,
                        struct error *err);
void disks_free(struct disks *disks);

/* Gives the folder of sandbox `name` a disk. Returns a mount that is not attached anywhere, for
 * move_mount, or -1. */
int disks_take(struct disks *disks, const char *name, struct error *err);

/* Finds out whether a write to the disk of a living sandbox has failed, as it does when the host's
 * is full. The program that wrote has seen no error. A sandbox without a disk has lost nothing. */
bool disk_check(const char *folder, bool *has_lost_data, struct error *err);
