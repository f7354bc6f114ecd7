#include "worker/backend/disk_space.h"

#include <sys/statvfs.h>

#define MAX_RESERVE GIB
#define MIN_FREE_INODES 64

bool disk_space_measure(struct disk_space *space, int dir, struct error *err)
{
    struct statvfs status;
    if (fstatvfs(dir, &status) != 0)
        return error_system(err, "measuring the free space under state_dir");
    *space = (struct disk_space){.total = INT64_MAX, .free = INT64_MAX};
    if (status.f_blocks) {
        space->total = (int64_t)(status.f_blocks * status.f_frsize);
        space->free = (int64_t)(status.f_bavail * status.f_frsize);
    }
    if (status.f_files && status.f_favail < MIN_FREE_INODES)
        space->free = 0;
    space->reserve = MIN(space->total / 8, MAX_RESERVE);
    return true;
}

bool disk_space_admits_sandbox(const struct disk_space *space, struct error *err)
{
    int64_t needed = space->reserve / 2;
    if (space->free >= needed)
        return true;
    return error_set(err, ERROR_DISK_FULL,
                     "the disk of state_dir is full: a new sandbox needs %lld MiB and %d inodes to "
                     "be free",
                     (long long)((needed + MIB - 1) / MIB), MIN_FREE_INODES);
}

int64_t disk_space_surplus(const struct disk_space *space)
{
    return space->free - (space->reserve + space->reserve / 4);
}

bool disk_space_is_ample(const struct disk_space *space, struct error *err)
{
    if (disk_space_surplus(space) >= 0)
        return true;
    return error_set(err, ERROR_DISK_FULL,
                     "the disk of state_dir is nearly full: %lld MiB are free, and large "
                     "workspaces cannot grow into the last %lld MiB",
                     (long long)(space->free / MIB), (long long)(space->reserve / MIB));
}

int64_t disk_space_allowance(const struct disk_space *space, int64_t used)
{
    int64_t outside_reserve = space->free - space->reserve;
    int64_t from_reserve = MIN(space->reserve / 8 - used, space->free - space->reserve / 4);
    return MAX(MAX(outside_reserve, from_reserve), 0);
}
