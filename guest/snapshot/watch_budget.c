#include "guest/snapshot/watch_budget.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"

#define MIN_COST 500
#define MIN_LARGE_TREE 200
#define MAX_COUNTED 512 /* free instances; the guest has only so many descriptors */
#define MAX_HELD 512
#define RETRY_MS 60000

static size_t reserved; /* the instances that must stay free */
static size_t watches_per_instance;
static size_t held;
static size_t total_cost;
static int64_t retry_ms;

static size_t read_limit(const char *path)
{
    AUTO_BUF struct buf text = {0};
    return fs_read_file(AT_FDCWD, path, &text, 64) ? strtoul(buf_text(&text), NULL, 10) : SIZE_MAX;
}

/* The lower of the machine's limit and the user namespace's. */
static size_t limit_of(const char *what, size_t fallback)
{
    AUTO_FREE char *of_machine = mem_printf("/proc/sys/fs/inotify/max_user_%s", what);
    AUTO_FREE char *of_namespace = mem_printf("/proc/sys/user/max_inotify_%s", what);
    size_t limit = read_limit(of_machine);
    size_t own_limit = read_limit(of_namespace);
    return MIN(limit == SIZE_MAX ? fallback : limit, own_limit);
}

/* Takes `count` instances if `left_free` remain beside them, and returns the first. */
static int take_instances(size_t count, size_t left_free)
{
    AUTO_FREE int *fds = mem_alloc((count + left_free) * sizeof *fds);
    size_t taken = 0;
    while (taken < count + left_free && (fds[taken] = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0)
        taken++;
    size_t kept = taken == count + left_free ? count : 0;
    while (taken > kept)
        close(fds[--taken]);
    held += kept;
    if (!kept)
        retry_ms = clock_ms() + RETRY_MS;
    return kept ? fds[0] : -1;
}

int watch_budget_open(size_t cost, size_t entries)
{
    total_cost += cost;
    if (total_cost < MIN_COST || clock_ms() < retry_ms)
        return -1;
    size_t instances = limit_of("instances", 128);
    reserved = MIN(instances / 2, MAX_COUNTED);
    watches_per_instance = limit_of("watches", 8192) / 2 / MAX(instances - reserved, 1);
    return take_instances(1, entries < MIN_LARGE_TREE ? reserved * 3 / 2 : reserved);
}

/* It grows by half each time, as counting takes a while. */
bool watch_budget_allows(size_t watches)
{
    size_t more = MIN(held / 2 + 1, MAX_HELD - held);
    if (watches > held * watches_per_instance && more && clock_ms() >= retry_ms)
        take_instances(more, reserved);
    return watches <= held * watches_per_instance;
}
