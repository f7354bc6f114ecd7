#include "scheduler/placement.h"

#include <string.h>

static bool serves(const char *profiles, const char *profile)
{
    for (const char *at = profiles; *at; at += *at == ',') {
        size_t len = strcspn(at, ",");
        if (len == strlen(profile) && memcmp(at, profile, len) == 0)
            return true;
        at += len;
    }
    return false;
}

struct worker_load *placement_pick(struct worker_load *workers, size_t count, const char *profile)
{
    bool any = strcmp(profile, ANY_PROFILE) == 0;
    struct worker_load *best = NULL;
    for (struct worker_load *worker = workers; worker < workers + count; worker++) {
        if (!worker->capacity) /* it cannot start sandboxes, and another worker can */
            continue;
        if (!any && (worker->sessions >= worker->capacity || !serves(worker->profiles, profile)))
            continue;
        /* Compares sessions / capacity. */
        if (!best || worker->sessions * best->capacity < best->sessions * worker->capacity)
            best = worker;
    }
    if (best && !any)
        best->sessions++;
    return best;
}
