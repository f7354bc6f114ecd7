#include "worker/sandbox/resources.h"

#include <math.h>

struct resources resources_of(const struct profile *profile)
{
    return (struct resources){.millicpus = (int64_t)ceil(profile->cpus * 1000 - 1e-6),
                              .memory_mb = profile->memory_mb};
}

static struct resources larger_of(struct resources a, struct resources b)
{
    return (struct resources){MAX(a.millicpus, b.millicpus), MAX(a.memory_mb, b.memory_mb)};
}

struct supply {
    int64_t configured;
    int64_t detected;
    double overcommit;
    int64_t largest_profile;
};

/* Unless a setting says otherwise, there is room for `capacity` sessions of any profile. */
static void offer_one(struct supply supply, int64_t capacity, int64_t *size, int64_t *budget)
{
    *size = supply.configured ? supply.configured : supply.detected;
    if (supply.overcommit > 0)
        *budget = (int64_t)ceil((double)*size * supply.overcommit);
    else if (supply.configured)
        *budget = *size;
    else
        *budget = MAX(*size, capacity * MIN(supply.largest_profile, *size));
    *size = MIN(*size, *budget);
}

struct offer offer_make(const struct instances *instances)
{
    const struct config *config = instances->host.config;
    struct resources configured = resources_of(
        &(struct profile){.cpus = config->worker_cpus, .memory_mb = config->worker_memory_mb});
    struct resources detected = {0};
    struct resources largest = {0};
    struct offer offer = {0};
    for (size_t i = 0; i < instances->count; i++) {
        const struct backend_instance *instance = instances->items[i];
        if (!instance->host_size.memory_mb && !configured.millicpus && !configured.memory_mb)
            continue;
        struct resources own = resources_of(instance->profile);
        detected = larger_of(detected, instance->host_size);
        largest = larger_of(largest, own);
        buf_printf(&offer.weights, "%s%s:%lld:%lld", offer.weights.len ? "," : "",
                   instance->profile->name, (long long)own.millicpus, (long long)own.memory_mb);
    }
    offer_one((struct supply){configured.millicpus, detected.millicpus, config->cpu_overcommit,
                              largest.millicpus},
              config->capacity, &offer.size.millicpus, &offer.budget.millicpus);
    offer_one((struct supply){configured.memory_mb, detected.memory_mb, config->memory_overcommit,
                              largest.memory_mb},
              config->capacity, &offer.size.memory_mb, &offer.budget.memory_mb);
    return offer;
}
