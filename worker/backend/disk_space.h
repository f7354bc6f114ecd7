/* The free space under state_dir, and the reserve that a worker keeps of it.
 *
 *     free space is below    effect
 *     5/4 of the reserve     the worker reports that the disk is nearly full
 *     the reserve            only small workspaces can grow
 *     1/2 of it              the worker starts no sandbox
 *     1/4 of it              no workspace can grow
 */
#pragma once

#include "lib/util/error.h"

struct disk_space {
    int64_t total; /* in bytes; INT64_MAX if the file system has no size */
    int64_t free;
    int64_t reserve;
};

bool disk_space_measure(struct disk_space *space, int dir, struct error *err);

/* These two fail with DISK_FULL. */
bool disk_space_admits_sandbox(const struct disk_space *space, struct error *err);
bool disk_space_is_ample(const struct disk_space *space, struct error *err);

/* The bytes that can be used before the disk is nearly full. Negative if it is. */
int64_t disk_space_surplus(const struct disk_space *space);

/* How many more bytes a workspace that has `used` may take. */
int64_t disk_space_allowance(const struct disk_space *space, int64_t used);
