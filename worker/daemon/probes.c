#include "worker/daemon/probes.h"

#include "lib/util/clock.h"
#include "worker/backend/disk_space.h"

static void health_begin_check(struct health *health)
{
    health->checking_since_ms = clock_ms();
}

static void health_end_check(struct health *health, bool passed)
{
    health->has_failed = !passed;
    health->checking_since_ms = 0;
}

/* A directory whose volume was unmounted answers too, but lacks the fleet's mark. */
static bool probe_store(void *arg, struct error *err)
{
    struct services *services = arg;
    int64_t ms;
    bool has_mark = !services->config->fleet && services->lease_until_ms;
    return store_modified(services->store, MARK_KEY, &ms, err) ||
           (err->code == ERROR_NOT_FOUND && !has_mark) || error_prefix(err, "the blob store");
}

/* A disk that is only nearly full is reported, and still takes sessions. */
static bool probe_state_dir(void *arg, struct error *err)
{
    struct instances *instances = arg;
    struct disk_space space;
    health_begin_check(&instances->state_dir_health);
    bool is_usable = worker_dir_repair(&instances->dir, err) &&
                     disk_space_measure(&space, instances->dir.lock, err) &&
                     disk_space_admits_sandbox(&space, err) &&
                     worker_dir_try_writing(&instances->dir, err);
    health_end_check(&instances->state_dir_health, is_usable);
    return is_usable && disk_space_is_ample(&space, err);
}

static bool check_instance(struct backend_instance *instance, struct error *err)
{
    bool needs_full_check = atomic_exchange(&instance->needs_full_check, false);
    health_begin_check(&instance->health);
    bool passed =
        instance->backend->check(instance, needs_full_check || instance->health.has_failed, err);
    health_end_check(&instance->health, passed);
    return passed || error_prefix(err, "the %s backend of profile %s", instance->backend->name,
                                  instance->profile->name);
}

/* Reports the first failure. Instances of one reach share a server, which is asked once. */
static bool probe_backends(void *arg, struct error *err)
{
    const struct instances *instances = arg;
    bool passed = true;
    for (size_t i = 0; i < instances->count; i++) {
        struct backend_instance *instance = instances->items[i];
        struct error later;
        bool is_due = instances_in_reach(instances, instance->reach) == instance ||
                      instance->needs_full_check || instance->health.has_failed;
        if (is_due && !check_instance(instance, passed ? err : &later))
            passed = false;
    }
    return passed;
}

void probes_add_store(struct monitor *monitor, struct services *services)
{
    if (!services->store->kind->is_remote || monitor_is_listening(monitor))
        monitor_probe(monitor, "store", probe_store, services);
}

void probes_add_backends(struct monitor *monitor, struct services *services)
{
    struct instances *instances = &services->instances;
    bool is_needed = false;
    for (size_t i = 0; i < instances->count; i++)
        is_needed |= services_need_state_dir(services, instances->items[i]);
    if (is_needed)
        monitor_probe(monitor, "state_dir", probe_state_dir, instances);
    monitor_probe(monitor, "backend", probe_backends, instances);
    instances->are_probed = true;
}

bool probes_any_instance_is_available(const struct services *services)
{
    if (!services->instances.are_probed) /* a thread may still be opening them */
        return true;
    for (size_t i = 0; i < services->instances.count; i++)
        if (services_instance_is_available(services, services->instances.items[i]))
            return true;
    return false;
}
