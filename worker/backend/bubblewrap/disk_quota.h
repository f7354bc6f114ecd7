/* Keeps the sandboxes' sparse disks, which may be heavily overcommitted, from filling the host's.
 *
 * A thread limits each disk to what the host can still hold, through ext4's `reserved_clusters`. A
 * write past that fails at once with ENOSPC, instead of succeeding in memory and being lost. The
 * limits lag behind the host's free space, so the guest also checks storage after every job. */
#pragma once

#include "lib/util/mem.h"

struct disk_quota;

/* `dir` is the fleet's, and must outlive the thread. NULL with errno on failure. */
struct disk_quota *disk_quota_start(int dir);
void disk_quota_stop(struct disk_quota *quota); /* takes NULL */

/* Sets the first limit of the disk of sandbox `name`, which is mounted at `mount`. */
void disk_quota_apply(int dir, const char *name, int mount);

/* From now on the sandbox's files, with `used_elsewhere` bytes, may take only what a disk of
 * `workspace_bytes` holds. If they take more, nothing can be written. Fails with errno. */
bool disk_quota_restrict(int dir, const char *name, int64_t workspace_bytes,
                         int64_t used_elsewhere);
