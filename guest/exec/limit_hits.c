#include "guest/exec/limit_hits.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/util/path.h"

/* A write fails somewhat before the last block is taken, and a program that fails may free some. */
#define MAX_BYTES_LEFT ((uint64_t)(2 * MIB))
#define MAX_FRACTION_LEFT 32

static int pids_fd = -1;

void limit_hits_start(void)
{
    const char *paths[] = {"/sys/fs/cgroup/pids.events", "/sys/fs/cgroup/pids/pids.events"};
    for (size_t i = 0; i < COUNT_OF(paths) && pids_fd < 0; i++)
        pids_fd = open(paths[i], O_RDONLY | O_CLOEXEC);
}

int64_t limit_hits_pids(void)
{
    char text[64] = "";
    if (pids_fd < 0 || pread(pids_fd, text, sizeof text - 1, 0) <= 0)
        return 0;
    return strtoll(text + strlen("max "), NULL, 10);
}

static bool is_full(const char *path)
{
    struct statfs disk;
    if (statfs(path, &disk) != 0 || !disk.f_blocks)
        return false;
    uint64_t slack =
        MIN(MAX_BYTES_LEFT / (uint64_t)disk.f_bsize, disk.f_blocks / MAX_FRACTION_LEFT);
    return disk.f_bavail <= slack || (disk.f_files && !disk.f_ffree);
}

bool limit_hits_disk(void)
{
    return is_full(WORKSPACE) || is_full("/tmp");
}
