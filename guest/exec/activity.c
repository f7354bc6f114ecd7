#include "guest/exec/activity.h"

#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/exec/process.h"
#include "guest/fs/op.h"
#include "guest/fs/workspace_scan.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

/* Timers of idle servers and polling loops stay below half a percent of a core. */
#define MIN_CPU_PER_MILLE 5
#define MIN_CPU_MS 30 /* /proc counts in ticks of 10 ms */

static bool named_process_ended_since(int64_t since_ms)
{
    const struct process *process;
    for (size_t i = 0; (process = process_at(i)); i++)
        if (process->end && process->ended_ms > since_ms)
            return true;
    return false;
}

void activity_describe(json_object *reply, int64_t window_ms)
{
    static struct {
        struct proctree_usage usage;
        int64_t at_ms;
        bool was_working;
    } previous;
    struct proctree_usage usage;
    bool is_known = proctree_measure(getpid(), &usage);
    /* The sums also fall, when a process exits and the guest reaps it. */
    bool has_computed = llabs(usage.cpu_ms - previous.usage.cpu_ms) >=
                        MAX(window_ms * MIN_CPU_PER_MILLE / 1000, MIN_CPU_MS);
    bool has_written = usage.written_bytes != previous.usage.written_bytes;
    /* A request that is repeated after a lost reply comes too soon to show a difference. */
    bool is_repeat = clock_ms() - previous.at_ms < window_ms / 2;
    bool is_working = usage.processes && (usage.runnable || has_computed || has_written ||
                                          (is_repeat && previous.was_working));
    previous.usage = usage;
    previous.at_ms = clock_ms();
    previous.was_working = is_working;

    js_set_bool(reply, "recently_ended", named_process_ended_since(clock_ms() - window_ms));
    js_set_int(reply, "background", usage.processes);
    js_set_bool(reply, "working", is_working || !is_known);
}

struct search {
    int64_t since_ms;
    bool found;
};

/* A time in the future was set by a program, and says nothing about when the file changed. */
static bool was_modified(const struct stat *status, int64_t since_ms)
{
    struct timespec time = status->st_mtim;
    return time.tv_sec > 0 && time.tv_sec <= clock_wall_ms() / 1000 &&
           time.tv_sec * 1000 + time.tv_nsec / 1000000 > since_ms;
}

static enum tree_step find_modified(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct search *search = arg;
    search->found |=
        !text_equal(item->path, OWN_DIR) && was_modified(&item->status, search->since_ms);
    return search->found ? TREE_STOP : TREE_ON;
}

bool op_modified(struct op *op, struct error *err)
{
    struct search search = {clock_wall_ms() - js_int(op->request, "window_ms", 0)};
    struct stat root;
    if (fstat(op->workspace, &root) != 0)
        return error_system(err, "examining " WORKSPACE);
    search.found = was_modified(&root, search.since_ms);
    if (!search.found && !workspace_scan(op->workspace, find_modified, &search, err))
        return false;
    js_set_bool(op->reply, "modified", search.found);
    return true;
}
