#include "worker/probes.h"

#include "base/monitor.h"

/* A folder whose volume has gone answers too, but lacks the mark that it had. */
static bool probe_store(void *arg, struct error *err)
{
    struct worker *worker = arg;
    int64_t ms;
    bool has_mark = !worker->config->fleet && worker->lease_until_ms;
    return store_modified(worker->store, MARK_KEY, &ms, err) ||
           (err->code == ERROR_NOT_FOUND && !has_mark) || error_prefix(err, "the blob store");
}

/* A backend that answers knows that a name which was never used has no sandbox. The command backend
 * need not be able to tell. */
static bool probe_backends(void *arg, struct error *err)
{
    const struct sites *sites = arg;
    for (size_t i = 0; i < sites->count; i++) {
        struct site *site = sites->items[i];
        struct finding finding = {0};
        if (site->backend == &backend_command || sites_in_reach(sites, site->reach) != site)
            continue;
        site->backend->examine(site, "bf-0", &finding);
        if (!finding.is_gone)
            return error_set(err, ERROR_UNREACHABLE, "the %s backend of profile %s: %s",
                             site->backend->name, site->profile->name, finding.why);
    }
    return true;
}

void probes_add_store(struct worker *worker)
{
    if (monitor_is_listening(worker->daemon.monitor))
        monitor_probe(worker->daemon.monitor, "store", probe_store, worker);
}

void probes_add_backends(struct worker *worker)
{
    if (monitor_is_listening(worker->daemon.monitor))
        monitor_probe(worker->daemon.monitor, "backend", probe_backends, &worker->sites);
}
