#include "worker/backend/bubblewrap/layer_sweep.h"

#include <sys/file.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/stoppable.h"
#include "lib/util/text.h"
#include "worker/backend/bubblewrap/disk.h"
#include "worker/backend/disk_space.h"

#define MAX_IDLE_MS 180000
#define MIN_INTERVAL_MS 100
#define MAX_INTERVAL_MS 5000
#define MAX_UNUSED_LAYERS 32
#define UNUSED_SHARE 8 /* unused layers take at most this fraction of the file system */

struct layer_sweeper {
    int dir;
    int64_t max_idle_ms;
    struct stoppable thread;
};

struct unused_layer {
    const char *name;
    int64_t idle_ms;
    int64_t bytes;
};

int layer_lock(int dir, const char *name)
{
    AUTO_FD int lock = openat(dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0 ? fd_steal(&lock) : -1;
}

/* The test takes the image's lock for an instant, for which layer_open_device waits. */
static bool is_in_use(int layer)
{
    AUTO_FD int image = openat(layer, DISK_IMAGE, O_RDONLY | O_CLOEXEC);
    return image >= 0 && flock(image, LOCK_EX | LOCK_NB) != 0;
}

/* False for a layer that is being made or used. */
static bool describe_unused(int dir, struct unused_layer *layer)
{
    struct stat status;
    AUTO_FD int lock = layer_lock(dir, layer->name);
    if (lock < 0 || fstat(lock, &status) != 0)
        return false;
    if (is_in_use(lock)) {
        futimens(lock, NULL);
        return false;
    }
    int64_t used_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
    layer->idle_ms = llabs(clock_wall_ms() - used_ms); /* the clock may have been set back */
    layer->bytes = fstatat(lock, DISK_IMAGE, &status, 0) == 0 ? status.st_blocks * 512 : 0;
    return true;
}

static int compare_idle_time(const void *a, const void *b)
{
    int64_t first = ((const struct unused_layer *)a)->idle_ms;
    int64_t second = ((const struct unused_layer *)b)->idle_ms;
    return (first > second) - (first < second);
}

/* A sandbox that takes the layer at this instant keeps its image, which then has no name. */
static void remove_layer(int dir, const char *name)
{
    struct error err;
    AUTO_FD int lock = layer_lock(dir, name);
    if (lock >= 0 && !is_in_use(lock) && !fs_remove(dir, name, &err))
        log_warning("%s", err.message);
}

/* The bytes that unused layers may keep, of the `bytes` that they have. */
static int64_t allowance_of(int dir, int64_t bytes)
{
    struct disk_space space;
    struct error ignored;
    if (!disk_space_measure(&space, dir, &ignored))
        return 0;
    return MIN(space.total / UNUSED_SHARE, bytes + MIN(disk_space_surplus(&space), 0));
}

void layer_sweep(int dir, int64_t max_idle_ms)
{
    struct error ignored; /* the worker's probe of state_dir reports it */
    AUTO_NAMES struct names names = {0};
    if (!fs_list(dir, &names, &ignored))
        return;
    AUTO_FREE struct unused_layer *layers = mem_alloc((names.count + 1) * sizeof *layers);
    size_t count = 0;
    int64_t bytes = 0;
    for (size_t i = 0; i < names.count; i++) {
        layers[count].name = names.items[i];
        if (text_starts(names.items[i], LAYER_PREFIX) && describe_unused(dir, &layers[count]))
            bytes += layers[count++].bytes;
    }
    qsort(layers, count, sizeof *layers, compare_idle_time);
    int64_t allowance = allowance_of(dir, bytes);
    for (size_t i = 0; i < count; i++) {
        allowance -= layers[i].bytes;
        if (allowance < 0 || i >= MAX_UNUSED_LAYERS || layers[i].idle_ms >= max_idle_ms)
            remove_layer(dir, layers[i].name);
    }
}

static void *run(void *arg)
{
    struct layer_sweeper *sweeper = arg;
    int64_t interval_ms = MAX(MIN(sweeper->max_idle_ms / 4, MAX_INTERVAL_MS), MIN_INTERVAL_MS);
    while (stoppable_sleep(&sweeper->thread, interval_ms))
        layer_sweep(sweeper->dir, sweeper->max_idle_ms);
    return NULL;
}

struct layer_sweeper *layer_sweeper_start(int dir, double gc_interval_sec)
{
    AUTO_FREE struct layer_sweeper *sweeper = mem_alloc(sizeof *sweeper);
    int64_t gc_interval_ms = (int64_t)(gc_interval_sec * 1000);
    sweeper->dir = dir;
    sweeper->max_idle_ms = gc_interval_ms ? MIN(gc_interval_ms, MAX_IDLE_MS) : MAX_IDLE_MS;
    return stoppable_start(&sweeper->thread, run, sweeper) ? STEAL(sweeper) : NULL;
}

void layer_sweeper_stop(struct layer_sweeper *sweeper)
{
    if (!sweeper)
        return;
    stoppable_stop(&sweeper->thread);
    layer_sweep(sweeper->dir, 0);
    free(sweeper);
}
