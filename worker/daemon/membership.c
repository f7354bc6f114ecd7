#include "worker/daemon/membership.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/token.h"
#include "service/monitor.h"
#include "worker/sandbox/resources.h"

struct membership {
    struct daemon *daemon;
    struct services *services;
    struct sessions *sessions;
    struct intake *intake;
    struct warm_pool *warm_pool;
    struct reindexer *reindexer;
    loop_fn *on_drain;
    void *arg;
    struct buf profiles;
    struct buf reaches;
    struct digest *signatures; /* of the spec of each backend instance */
    json_object *descriptions; /* of the same, by name */
    struct offer offer;
    char epoch[32];

    struct watch *timer;
    bool is_heartbeat_pending;
    int64_t heartbeat_ms; /* when the latest was sent */
    int64_t beat_number;
    bool has_logged_duplicate_id;
    bool has_resigned;
};

/* The next heartbeat is sent behind these scripts, and tells Redis that there are no more. */
static void announce_all(struct membership *self)
{
    log_warning("Redis was restarted, emptied or replaced: announcing %zu sessions",
                sessions_count(self->sessions).owned);
    /* A job that is on its way here comes from what Redis has lost. */
    redis_reconnect(self->daemon->blocking);
    sessions_announce(self->sessions, self->epoch);
    warm_pool_announce(self->warm_pool);
    watch_soon(self->timer);
}

static void take_revisions(struct membership *self, const struct worker_heartbeat_reply *reply)
{
    const struct config *config = self->services->config;
    for (size_t i = 0; i < reply->specs.count; i++) {
        const struct profile *profile = config_profile(config, reply->specs.items[i].profile);
        if (profile)
            self->services->spec_revisions[profile - config->profiles] =
                reply->specs.items[i].revision;
    }
}

static void on_heartbeat_reply(void *arg, const struct worker_heartbeat_reply *reply)
{
    struct membership *self = arg;
    struct services *services = self->services;
    self->is_heartbeat_pending = false;
    if (script_failed(reply->verdict))
        return;
    monitor_on_heartbeat(self->daemon->monitor);
    if (self->has_resigned)
        return;
    snprintf(self->epoch, sizeof self->epoch, "%s", reply->epoch);

    if (reply->verdict == SCRIPT_EVICTED) {
        log_warning("the fleet has evicted this worker: leaving its sessions to others, and "
                    "joining again");
        services->lease_until_ms = 0;
        services->is_member = false;
        if (!SWITCHED_OFF("fencing"))
            sessions_drop_all(self->sessions);
        token_make(services->boot, sizeof services->boot);
        warm_pool_update(self->warm_pool);
        if (!services->is_draining)
            watch_soon(self->timer);
    } else if (reply->verdict == SCRIPT_ID_TAKEN) {
        if (!self->has_logged_duplicate_id)
            log_warning("another worker has this id: waiting for its lease to end");
        self->has_logged_duplicate_id = true;
    } else if (reply->verdict == SCRIPT_ANNOUNCE) {
        announce_all(self);
    } else {
        services->lease_until_ms =
            self->heartbeat_ms + (int64_t)(services->config->lease_sec * 1000);
        if (!services->is_member) {
            log_info("serving the profiles %s", buf_text(&self->profiles));
            take_revisions(self, reply);
            services->is_member = true;
            intake_wait(self->intake);
        }
        if (reply->verdict == SCRIPT_DRAIN && !services->is_draining)
            self->on_drain(self->arg);
        warm_pool_update(self->warm_pool);
        reindexer_tick(self->reindexer, self->epoch);
    }
}

static void send_heartbeat(void *arg)
{
    struct membership *self = arg;
    struct services *services = self->services;
    const struct config *config = services->config;
    watch_after(self->timer, daemon_heartbeat_ms(self->daemon));
    if (self->is_heartbeat_pending)
        return;

    size_t count = services->instances.count;
    AUTO_FREE struct profile_spec *specs = mem_alloc(count * sizeof *specs);
    AUTO_BUF struct buf unavailable = {0}; /* their sessions go to other workers */
    for (size_t i = 0; i < count; i++) {
        const struct backend_instance *instance = services->instances.items[i];
        specs[i] = (struct profile_spec){
            .profile = instance->profile->name,
            .signature = self->signatures[i].text,
            .revision = services->spec_revisions[instance->profile - config->profiles]};
        if (!services_instance_is_available(services, instance))
            buf_printf(&unavailable, "%s%s", unavailable.len ? "," : "", instance->profile->name);
    }
    AUTO_JS json_object *latencies = sessions_take_latencies(self->sessions);
    struct worker_heartbeat_args args = {
        .boot = services->boot,
        .is_joining = !services->is_member && !services->is_draining,
        .epoch = self->epoch,
        .lease_ms = (int64_t)(config->lease_sec * 1000),
        .specs = {specs, count},
        .descriptions = self->descriptions,
        .latencies = latencies,
        .daemon = monitor_status(self->daemon->monitor),
        .status = {.beat_number = ++self->beat_number,
                   .state = services->is_draining ? "draining" : "ready",
                   .profiles = self->profiles.data,
                   .unavailable = unavailable.data,
                   .reaches = self->reaches.data,
                   .tunnel_address = services->tunnel_address,
                   .capacity = config->capacity,
                   .running = (int64_t)sessions_count(self->sessions).running_jobs,
                   .warm = (int64_t)warm_pool_ready_count(self->warm_pool),
                   .unsaved_ms = sessions_unsaved_ms(self->sessions),
                   .grace_ms = (int64_t)(config->grace_sec * 1000),
                   .weights = buf_text(&self->offer.weights),
                   .millicpus = self->offer.budget.millicpus,
                   .memory_mb = self->offer.budget.memory_mb,
                   .max_millicpus = self->offer.size.millicpus,
                   .max_memory_mb = self->offer.size.memory_mb},
    };
    self->is_heartbeat_pending = true;
    self->heartbeat_ms = clock_ms();
    script_send(services->redis, script_worker_heartbeat(&args, on_heartbeat_reply, self));
}

static void log_offer(const struct offer *offer)
{
    if (offer->size.millicpus)
        log_info("offering %g cpus, with an overcommit of %.3g",
                 (double)offer->size.millicpus / 1000,
                 (double)offer->budget.millicpus / (double)offer->size.millicpus);
    if (offer->size.memory_mb)
        log_info("offering %lld MiB of memory, with an overcommit of %.3g",
                 (long long)offer->size.memory_mb,
                 (double)offer->budget.memory_mb / (double)offer->size.memory_mb);
}

struct membership *membership_new(struct daemon *daemon, struct intake *intake,
                                  struct warm_pool *warm_pool, struct reindexer *reindexer,
                                  loop_fn *on_drain, void *arg)
{
    struct services *services = intake->services;
    struct membership *self = mem_alloc(sizeof *self);
    *self = (struct membership){daemon,
                                services,
                                intake->sessions,
                                intake,
                                warm_pool,
                                reindexer,
                                on_drain,
                                arg,
                                .signatures =
                                    mem_alloc(services->instances.count * sizeof *self->signatures),
                                .descriptions = json_object_new_object(),
                                .offer = offer_make(&services->instances)};
    for (size_t i = 0; i < services->instances.count; i++) {
        const struct backend_instance *instance = services->instances.items[i];
        buf_printf(&self->profiles, "%s%s", i ? "," : "", instance->profile->name);
        if (instances_in_reach(&services->instances, instance->reach) == instance)
            buf_printf(&self->reaches, "%s%s", i ? "," : "", instance->reach);
        self->signatures[i] = profile_signature(instance->profile);
        AUTO_FREE char *description = description_format(instance->profile, NULL);
        js_set_str(self->descriptions, instance->profile->name, description);
    }
    log_offer(&self->offer);
    token_make(services->boot, sizeof services->boot);
    self->timer = watch_timer(self->daemon->loop, send_heartbeat, self);
    watch_soon(self->timer);
    return self;
}

void membership_heartbeat_soon(struct membership *membership)
{
    watch_soon(membership->timer);
}

void membership_resign(struct membership *membership)
{
    membership->has_resigned = true;
    membership->services->is_member = false;
    sessions_drop_all(membership->sessions);
}

void membership_end(struct membership *membership, worker_leave_reply_fn *fn, void *arg)
{
    struct worker_leave_args args = {.boot = membership->services->boot};
    watch_stop(membership->timer);
    script_send(membership->services->redis, script_worker_leave(&args, fn, arg));
}

void membership_free(struct membership *membership)
{
    if (!membership)
        return;
    watch_free(membership->timer);
    free(membership->signatures);
    json_object_put(membership->descriptions);
    buf_free(&membership->offer.weights);
    buf_free(&membership->profiles);
    buf_free(&membership->reaches);
    free(membership);
}
