/* Brings a tenant back under its quota by expiring its oldest history. */
#include "worker/snapshot/gc/private.h"
#include "worker/snapshot/gc/roots.h"
#include "worker/snapshot/horizon.h"

#define MAX_STEPS 4
#define MAX_PERIODS 65536
#define HEADROOM_DIVISOR 10 /* frees a tenth of the quota more, or each job would need a trim */

/* What the history entries that ended by `end_ms`, and after the period before, take up. It is an
 * estimate, since forks and names may keep some of it. */
struct period {
    int64_t end_ms;
    int64_t bytes;
};

struct timeline {
    struct period *periods;
    size_t count;
    int64_t bytes;
};

static void timeline_clear(struct timeline *timeline)
{
    free(timeline->periods);
    *timeline = (struct timeline){0};
}

static int compare_periods(const void *a, const void *b)
{
    int64_t first = ((const struct period *)a)->end_ms;
    int64_t second = ((const struct period *)b)->end_ms;
    return (first > second) - (first < second);
}

static void sort_periods(struct timeline *timeline)
{
    qsort(timeline->periods, timeline->count, sizeof *timeline->periods, compare_periods);
}

static void merge_neighbours(struct timeline *timeline)
{
    struct period *periods = timeline->periods;
    sort_periods(timeline);
    timeline->count /= 2;
    for (size_t i = 0; i < timeline->count; i++)
        periods[i] = (struct period){.end_ms = periods[2 * i + 1].end_ms,
                                     .bytes = periods[2 * i].bytes + periods[2 * i + 1].bytes};
}

static enum root_step add_entry(void *arg, const struct root *root, struct error *err)
{
    (void)err;
    struct timeline *timeline = arg;
    if (!root->successor)
        return ROOT_CONTINUE;
    int64_t retired = root->successor->retired_bytes - root->snapshot->header.retired_bytes;
    struct period period = {.end_ms = root->successor->previous_ended_ms,
                            .bytes = retired + (int64_t)js_text(root->snapshot->object).len};
    if (timeline->count == MAX_PERIODS)
        merge_neighbours(timeline);
    timeline->periods = mem_grow(timeline->periods, timeline->count, sizeof period);
    timeline->periods[timeline->count++] = period;
    timeline->bytes += period.bytes;
    return ROOT_CONTINUE;
}

static void start_over(void *arg)
{
    timeline_clear(arg);
}

/* The earliest horizon that frees `bytes`, or else the one that frees the most. */
static int64_t horizon_for(struct timeline *timeline, int64_t bytes)
{
    sort_periods(timeline);
    size_t at = 0;
    for (int64_t freed = timeline->periods[0].bytes; freed < bytes && at + 1 < timeline->count;)
        freed += timeline->periods[++at].bytes;
    return timeline->periods[at].end_ms + 1;
}

struct usage {
    struct gc *gc;
    int64_t bytes;
};

static bool add_item(void *arg, const struct store_item *item, struct error *err)
{
    struct usage *usage = arg;
    usage->bytes += item->size;
    return usage->gc->may_continue(usage->gc->arg, err);
}

bool gc_trim_history(struct gc *gc, const struct repo *repo, int64_t limit, struct error *err)
{
    for (int step = 1; step <= MAX_STEPS; step++) {
        struct usage usage = {.gc = gc};
        if (!store_list(repo->store, repo->tenant, add_item, &usage, err))
            return false;
        int64_t excess = usage.bytes + gc->room_bytes - limit;
        if (excess <= 0)
            break;

        CLEANUP(timeline_clear) struct timeline timeline = {0};
        struct root_visitor visitor = {
            .visit = add_entry, .on_start = start_over, .arg = &timeline};
        if (!roots_visit(gc, repo, visitor, err))
            return false;
        if (timeline.bytes < excess) /* no history goes for a job that would still be refused */
            excess -= gc->room_bytes;
        if (excess <= 0 || !timeline.count)
            break;
        int64_t wanted = step < MAX_STEPS ? excess + limit / HEADROOM_DIVISOR : INT64_MAX;
        if (!horizon_advance(repo, horizon_for(&timeline, wanted), err) ||
            !gc_collect_packs(gc, repo, err))
            return false;
    }
    return true;
}
