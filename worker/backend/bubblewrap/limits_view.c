#include "worker/backend/bubblewrap/limits_view.h"

#include <math.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "worker/backend/bubblewrap/args.h"

#define CPU_DIR "/sys/devices/system/cpu"

/* In the sandbox's cgroup namespace each is the root of its hierarchy, as in a container. */
static void add_cgroups(json_object *args, const struct cgroups *cgroups, const char *name)
{
    static const char *const v1_points[] = {[CONTROLLER_CPU] = "/sys/fs/cgroup/cpu",
                                            [CONTROLLER_MEMORY] = "/sys/fs/cgroup/memory",
                                            [CONTROLLER_PIDS] = "/sys/fs/cgroup/pids"};
    for (size_t i = 0; i < CONTROLLER_COUNT; i++) {
        const struct cgroup_parent *parent = &cgroups->parents[i];
        AUTO_FREE char *cgroup = parent->path ? path_join(parent->path, name) : NULL;
        if (!cgroup || chmod(cgroup, 0755) != 0 || !args_can_reach(cgroup))
            continue;
        ADD(args, "--ro-bind", cgroup, parent->is_v2 ? "/sys/fs/cgroup" : v1_points[i]);
        if (parent->is_v2)
            return;
    }
}

/* The file is fixed, so it shows all the memory as free. */
static char *meminfo_of(int64_t memory_mb)
{
    static const char *const whole[] = {"MemTotal:", "MemFree:", "MemAvailable:"};
    static const char *const none[] = {
        "Buffers:",   "Cached:",   "SwapCached:", "Active:", "Inactive:",
        "SwapTotal:", "SwapFree:", "Shmem:",      "Slab:",   "SReclaimable:"};
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        buf_printf(&text, "%-15s %8lld kB\n", whole[i], memory_mb * KIB);
    for (size_t i = 0; i < COUNT_OF(none); i++)
        buf_printf(&text, "%-15s %8d kB\n", none[i], 0);
    return buf_steal(&text);
}

/* The rest of the directory stays the host's, as programs index arrays by a processor's number. */
static void add_processors(json_object *args, const struct cgroups *cgroups,
                           const struct profile *profile, const char *dir, const char *base)
{
    ADD(args, "--ro-bind", CPU_DIR, CPU_DIR);
    int cpus = (int)ceil(profile->cpus);
    if (cgroups->parents[CONTROLLER_CPU].path && cpus && cpus < get_nprocs()) {
        AUTO_FREE char *online = cpus > 1 ? mem_printf("0-%d\n", cpus - 1) : mem_strdup("0\n");
        args_bind_text(args, dir, base, CPU_DIR "/online", online);
    }
}

void limits_view_add(json_object *args, const struct cgroups *cgroups,
                     const struct profile *profile, const char *dir, const char *base)
{
    if (profile->image) /* for the mount points, which must not be in the image */
        ADD(args, "--tmpfs", "/sys");
    add_cgroups(args, cgroups, path_base(dir));
    struct sysinfo host;
    if (cgroups->parents[CONTROLLER_MEMORY].path && profile->memory_mb && sysinfo(&host) == 0 &&
        (uint64_t)(profile->memory_mb * MIB) < (uint64_t)host.totalram * host.mem_unit) {
        AUTO_FREE char *meminfo = meminfo_of(profile->memory_mb);
        args_bind_text(args, dir, base, "/proc/meminfo", meminfo);
    }
    if (args_can_reach(CPU_DIR "/online"))
        add_processors(args, cgroups, profile, dir, base);
    if (profile->image)
        ADD(args, "--remount-ro", "/sys");
}
