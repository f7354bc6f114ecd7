#include "guest/exec/limit_hits.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"

/* A write fails somewhat before the last block is taken, and a program that fails may free some. */
#define MAX_BYTES_LEFT ((uint64_t)(2 * MIB))
#define MAX_FRACTION_LEFT 32

/* Beyond these shares of the limit, the files that programs run from no longer stay cached. */
#define FULL_PERCENT 95
#define UNRECLAIMABLE_PERCENT 75

enum counter { PIDS_EVENTS, MEMORY_LIMIT, MEMORY_USAGE, MEMORY_STAT, COUNTER_COUNT };

/* Below /sys/fs/cgroup, for cgroup v2 and v1. */
static const char *const counter_files[COUNTER_COUNT][2] = {
    [PIDS_EVENTS] = {"pids.events", "pids/pids.events"},
    [MEMORY_LIMIT] = {"memory.max", "memory/memory.limit_in_bytes"},
    [MEMORY_USAGE] = {"memory.current", "memory/memory.usage_in_bytes"},
    [MEMORY_STAT] = {"memory.stat", "memory/memory.stat"},
};

static int counters[COUNTER_COUNT];

void limit_hits_start(void)
{
    AUTO_FD int dir = open("/sys/fs/cgroup", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < COUNTER_COUNT; i++) {
        counters[i] = -1;
        for (size_t version = 0; version < 2 && counters[i] < 0; version++)
            counters[i] = openat(dir, counter_files[i][version], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
}

/* The number after `label`, or 0. */
static int64_t read_counter(enum counter counter, const char *label)
{
    char text[4096];
    ssize_t len = counters[counter] < 0 ? 0 : pread(counters[counter], text, sizeof text - 1, 0);
    text[MAX(len, 0)] = '\0';
    const char *at = strstr(text, label);
    return at ? strtoll(at + strlen(label), NULL, 10) : 0;
}

int64_t limit_hits_pids(void)
{
    return read_counter(PIDS_EVENTS, "max ");
}

static int64_t cached_bytes(void)
{
    return read_counter(MEMORY_STAT, "\nactive_file ") +
           read_counter(MEMORY_STAT, "\ninactive_file ");
}

bool limit_hits_memory(void)
{
    int64_t percent = read_counter(MEMORY_LIMIT, "") / 100;
    int64_t usage = read_counter(MEMORY_USAGE, "");
    if (percent <= 0 || usage / percent < FULL_PERCENT)
        return false;
    return (usage - cached_bytes()) / percent >= UNRECLAIMABLE_PERCENT;
}

bool limit_hits_memory_usage(int64_t limit_mb, int64_t *used, int64_t *cached)
{
    if (!limit_mb || read_counter(MEMORY_LIMIT, "") / MIB != limit_mb)
        return false;
    *cached = cached_bytes();
    *used = read_counter(MEMORY_USAGE, "") - *cached;
    return true;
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
