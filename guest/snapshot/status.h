/* What an inode's metadata tells about changes to it. */
#pragma once

#include "guest/snapshot/roots.h"
#include "lib/fs/fs.h"
#include "proto/changes.h"

/* Follows no link. With the name "", it examines `dir` itself. Sets errno on failure. */
bool status_read(int dir, const char *name, struct statx *status);

uint64_t status_device(const struct statx *status);

/* Tells inodes apart across roots and devices. Never 0. */
uint64_t status_inode(const struct root *root, uint64_t device, uint64_t number);

/* Tells a file from an earlier one that had its inode number. 0 if it is unknown. */
uint32_t status_birth(const struct statx *status);

/* A hash of the times, size, mode, owner and link count. */
uint64_t status_stamp(const struct statx *status);

/* A hash of the type, mode and owner. */
uint64_t status_access(const struct statx *status);

/* An estimate of its bytes without holes. */
int64_t status_allocated_bytes(const struct statx *status);

bool status_is_mount(const struct root *root, const struct statx *status);

/* The clock that files get their times from. It moves in ticks of up to 10 ms. */
int64_t status_clock_ns(void);

/* Sleeps until that clock has passed `time_ns`, but no longer than a tick. */
void status_wait_past(int64_t time_ns);

/* The latest reading of that clock at which the inode's last change may have happened. */
int64_t status_changed_ns(const struct statx *status);

/* Fills in all but link_id and what concerns the image. The user's extended attributes are read
 * from `fd`, unless that is -1, and kept in `storage`. Those beyond MAX_XATTR_BYTES are left out.
 * Sets errno on failure. */
bool status_attributes(const struct statx *status, int fd, struct buf *storage,
                       struct attributes *attributes);

uint64_t status_hash_attributes(const struct attributes *attributes);
