#include "worker/backend/bubblewrap/host_size.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "worker/backend/bubblewrap/cgroup_find.h"

/* The first number of a file, and the one after it. "max", -1 and a missing file are no limit. */
static int64_t read_limit(const char *cgroup, const char *file, int64_t *second)
{
    AUTO_FREE char *text = cgroup_read(cgroup, file);
    char *rest;
    int64_t first = strtoll(text, &rest, 10);
    if (second)
        *second = strtoll(rest, NULL, 10);
    return MAX(first, 0);
}

static int64_t read_millicpus(const char *cgroup, bool is_v2)
{
    int64_t period_us = 0;
    int64_t quota_us = read_limit(cgroup, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", &period_us);
    if (!is_v2)
        period_us = read_limit(cgroup, "cpu.cfs_period_us", NULL);
    return period_us ? quota_us * 1000 / period_us : 0;
}

static int64_t read_memory_mb(const char *cgroup, bool is_v2)
{
    return read_limit(cgroup, is_v2 ? "memory.max" : "memory.limit_in_bytes", NULL) / MIB;
}

/* The directories above the hierarchy's mount point have no such files. */
static int64_t lowest_limit(const char *controller, const char *cgroup, int64_t lowest,
                            int64_t (*read_one)(const char *cgroup, bool is_v2))
{
    AUTO_FREE char *own = cgroup_read("/proc/self", "cgroup");
    AUTO_FREE char *mounts = cgroup_read("/proc/self", "mountinfo");
    struct cgroup_parent found = cgroup_locate(controller, cgroup, own, mounts);
    AUTO_FREE char *path = found.path;
    for (char *slash; path && (slash = strrchr(path, '/')); *slash = '\0') {
        int64_t limit = read_one(path, found.is_v2);
        lowest = limit ? MIN(lowest, limit) : lowest;
    }
    return lowest;
}

struct resources host_size_detect(const char *cgroup)
{
    cpu_set_t set;
    int64_t cpus = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t memory_mb = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / MIB;
    return (struct resources){.millicpus = lowest_limit("cpu", cgroup, 1000 * cpus, read_millicpus),
                              .memory_mb =
                                  lowest_limit("memory", cgroup, memory_mb, read_memory_mb)};
}
