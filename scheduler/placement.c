#include "scheduler/placement.h"

#include <string.h>

struct weight {
    int64_t millicpus;
    int64_t memory_mb;
};

/* What follows the name in the item of a list that has this name, or NULL. */
static const char *find_item(const char *list, const char *name)
{
    for (const char *at = list; *at; at += *at == ',') {
        size_t len = strcspn(at, ":,");
        if (len == strlen(name) && memcmp(at, name, len) == 0)
            return at + len;
        at += strcspn(at, ",");
    }
    return NULL;
}

/* False if the worker is too small. */
static bool weigh_one(int64_t chosen, int64_t profile_limit, int64_t size, int64_t *weight)
{
    *weight = MIN(chosen ? chosen : profile_limit, size);
    return !size || chosen <= MAX(size, profile_limit);
}

/* As in coord/lua/lib/resources.lua. False if the worker is too small. */
static bool weigh(const struct worker_load *worker, const struct placement *placement,
                  struct weight *weight)
{
    const char *limits = find_item(worker->weights, placement->profile);
    *weight = (struct weight){0};
    if (!limits || placement->is_weightless)
        return true;
    char *rest;
    int64_t millicpus = strtoll(limits + 1, &rest, 10);
    int64_t memory_mb = strtoll(rest + 1, NULL, 10);
    return weigh_one(placement->millicpus, millicpus, worker->max_millicpus, &weight->millicpus) &&
           weigh_one(placement->memory_mb, memory_mb, worker->max_memory_mb, &weight->memory_mb);
}

static bool has_room(const struct worker_load *worker, const struct placement *placement)
{
    struct weight weight;
    return worker->sessions < worker->capacity && find_item(worker->profiles, placement->profile) &&
           (!worker->reserved_for || strcmp(worker->reserved_for, placement->session) == 0) &&
           weigh(worker, placement, &weight) &&
           (!weight.millicpus || worker->used_millicpus + weight.millicpus <= worker->millicpus) &&
           (!weight.memory_mb || worker->used_memory_mb + weight.memory_mb <= worker->memory_mb);
}

static double share(int64_t used, int64_t all)
{
    return (double)used / (double)MAX(all, 1);
}

static double load_of(const struct worker_load *worker)
{
    double cpu = share(worker->used_millicpus, worker->millicpus);
    double memory = share(worker->used_memory_mb, worker->memory_mb);
    return MAX(share(worker->sessions, worker->capacity), MAX(cpu, memory));
}

struct worker_load *placement_pick(struct worker_load *workers, size_t count,
                                   const struct placement *placement)
{
    bool any = strcmp(placement->profile, ANY_PROFILE) == 0;
    struct worker_load *best = NULL;
    for (struct worker_load *worker = workers; worker < workers + count; worker++) {
        if (!worker->capacity) /* it cannot start sandboxes, and another worker can */
            continue;
        if ((any || has_room(worker, placement)) && (!best || load_of(worker) < load_of(best)))
            best = worker;
    }
    struct weight weight;
    if (best && !any && weigh(best, placement, &weight)) {
        best->sessions++;
        best->used_millicpus += weight.millicpus;
        best->used_memory_mb += weight.memory_mb;
    }
    return best;
}
