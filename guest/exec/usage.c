#include "guest/exec/usage.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/exec/limit_hits.h"
#include "lib/fs/fs.h"
#include "lib/util/path.h"

static int64_t cpu_ms_of(int who)
{
    struct rusage usage = {0};
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
}

/* Processes may map the same files, so only the largest such part is sure to be cached. */
static void add_resident_memory(struct usage_reply *usage, pid_t pid)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/statm", pid);
    AUTO_BUF struct buf text = {0};
    if (!fs_read_file(AT_FDCWD, path, &text, 256))
        return;
    char *at;
    int64_t page = sysconf(_SC_PAGESIZE);
    (void)strtoll(buf_text(&text), &at, 10); /* its virtual size */
    int64_t resident = strtoll(at, &at, 10) * page;
    int64_t shared = strtoll(at, &at, 10) * page;
    usage->memory_used += resident - shared;
    usage->memory_cached = MAX(usage->memory_cached, shared);
}

static void describe_machine(struct usage_reply *usage)
{
    cpu_set_t cpus;
    struct sysinfo system;
    struct statvfs disk;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        usage->cpus = CPU_COUNT(&cpus);
    if (sysinfo(&system) == 0)
        usage->memory_total = (int64_t)(system.totalram * system.mem_unit);
    if (statvfs(WORKSPACE, &disk) == 0) {
        usage->disk_total = (int64_t)(disk.f_blocks * disk.f_frsize);
        usage->disk_used = (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize);
    }
}

/* The time of a process that has ended counts for its parent, and in the end for the guest. */
json_object *usage_measure(const json_object *request)
{
    struct usage_reply usage = {.cpu_ms = cpu_ms_of(RUSAGE_SELF) + cpu_ms_of(RUSAGE_CHILDREN)};
    describe_machine(&usage);
    bool has_cgroup = limit_hits_memory_usage(usage_request_read(request).memory_mb,
                                              &usage.memory_used, &usage.memory_cached);
    if (!has_cgroup)
        add_resident_memory(&usage, getpid());
    AUTO_TASKS struct tasks tasks = {0};
    proctree_descendants(&tasks);
    for (size_t i = 0; i < tasks.count; i++) {
        usage.cpu_ms += tasks.items[i].cpu_ticks * 1000 / sysconf(_SC_CLK_TCK);
        if (!has_cgroup)
            add_resident_memory(&usage, tasks.items[i].pid);
    }
    return usage_reply_write(&usage);
}
