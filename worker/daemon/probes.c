#include "worker/daemon/probes.h"

#include "lib/util/clock.h"
#include "service/monitor.h"
#include "worker/backend/disk_space.h"

#define PROBE_TIMEOUT_MS 5000

static void health_begin_check(struct health *health)
{
    health->checking_since_ms = clock_ms();
}

static void health_end_check(struct health *health, bool passed)
{
    health->has_failed = !passed;
    health->checking_since_ms = 0;
}

static bool health_is_good(const struct health *health)
{
    int64_t since_ms = health->checking_since_ms;
    return !health->has_failed && (!since_ms || clock_ms() - since_ms < PROBE_TIMEOUT_MS);
}

/* A folder whose volume has gone answers too, but lacks the mark that it had. */
static bool probe_store(void *arg, struct error *err)
{
    struct worker *worker = arg;
    int64_t ms;
    bool has_mark = !worker->config->fleet && worker->lease_until_ms;
    return store_modified(worker->store, MARK_KEY, &ms, err) ||
           (err->code == ERROR_NOT_FOUND && !has_mark) || error_prefix(err, "the blob store");
}

/* A disk that is only nearly full is reported, and still takes sessions. */
static bool probe_state_dir(void *arg, struct error *err)
{
    struct instances *instances = arg;
    struct disk_space space;
    health_begin_check(&instances->state_dir_health);
    bool is_usable = home_repair(&instances->home, err) &&
                     disk_space_measure(&space, instances->home.lock, err) &&
                     disk_space_admits_sandbox(&space, err) &&
                     home_try_writing(&instances->home, err);
    health_end_check(&instances->state_dir_health, is_usable);
    return is_usable && disk_space_is_ample(&space, err);
}

static bool check_site(struct backend_instance *instance, struct error *err)
{
    bool is_suspect = atomic_exchange(&instance->is_suspect, false);
    health_begin_check(&instance->health);
    bool passed =
        instance->backend->check(instance, is_suspect || instance->health.has_failed, err);
    health_end_check(&instance->health, passed);
    return passed || error_prefix(err, "the %s backend of profile %s", instance->backend->name,
                                  instance->profile->name);
}

/* Reports the first failure. Sites of one reach share a server, which is asked once. */
static bool probe_backends(void *arg, struct error *err)
{
    const struct instances *instances = arg;
    bool passed = true;
    for (size_t i = 0; i < instances->count; i++) {
        struct backend_instance *instance = instances->items[i];
        struct error later;
        bool is_due = instances_in_reach(instances, instance->reach) == instance ||
                      instance->is_suspect || instance->health.has_failed;
        if (is_due && !check_site(instance, passed ? err : &later))
            passed = false;
    }
    return passed;
}

/* Checkpoints pass through state_dir on their way to a remote store. */
static bool needs_state_dir(const struct worker *worker, const struct backend_instance *instance)
{
    return instance->backend == &backend_bubblewrap || worker->store->kind->is_remote;
}

void probes_add_store(struct worker *worker)
{
    if (!worker->store->kind->is_remote || monitor_is_listening(worker->daemon.monitor))
        monitor_probe(worker->daemon.monitor, "store", probe_store, worker);
}

void probes_add_backends(struct worker *worker)
{
    struct instances *instances = &worker->instances;
    bool is_needed = false;
    for (size_t i = 0; i < instances->count; i++)
        is_needed |= needs_state_dir(worker, instances->items[i]);
    if (is_needed)
        monitor_probe(worker->daemon.monitor, "state_dir", probe_state_dir, instances);
    monitor_probe(worker->daemon.monitor, "backend", probe_backends, instances);
    instances->are_probed = true;
}

bool probes_site_is_available(const struct worker *worker, const struct backend_instance *instance)
{
    const struct instances *instances = &worker->instances;
    if (needs_state_dir(worker, instance) && !health_is_good(&instances->state_dir_health))
        return false;
    return health_is_good(&instance->health) &&
           health_is_good(&instances_in_reach(instances, instance->reach)->health);
}

bool probes_any_site_is_available(const struct worker *worker)
{
    if (!worker->instances.are_probed) /* a thread may still be opening them */
        return true;
    for (size_t i = 0; i < worker->instances.count; i++)
        if (probes_site_is_available(worker, worker->instances.items[i]))
            return true;
    return false;
}
