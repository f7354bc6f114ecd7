#include "worker/daemon/membership.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/token.h"
#include "service/monitor.h"

struct membership {
    struct daemon *daemon;
    struct services *services;
    struct sessions *sessions;
    struct intake *intake;
    struct warm_pool *warm_pool;
    loop_fn *on_drain;
    void *arg;
    struct buf profiles;
    struct buf reaches;
    json_object *specs; /* as worker_beat.lua takes them */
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

static void take_revisions(struct membership *self, struct bytes specs)
{
    struct services *services = self->services;
    json_object_put(self->specs);
    self->specs = js_parse(specs);
    for (size_t i = 0; i < services->config->profile_count; i++)
        services->spec_revisions[i] = strtoll(
            js_str_at(js_get(self->specs, services->config->profiles[i].name), 1), NULL, 10);
}

static void on_heartbeat_reply(void *arg, const redisReply *reply)
{
    struct membership *self = arg;
    struct services *services = self->services;
    const char *verdict = reply_text(reply_at(reply, 0));
    self->is_heartbeat_pending = false;
    if (*verdict)
        monitor_note_beat(self->daemon->monitor);
    if (self->has_resigned || !*verdict)
        return;
    snprintf(self->epoch, sizeof self->epoch, "%s", reply_text(reply_at(reply, 1)));

    if (text_equal(verdict, "evicted")) {
        log_warning("the fleet gave this worker up for dead: leaving its sessions to others, and "
                    "joining again");
        services->lease_until_ms = 0;
        services->is_member = false;
        if (!SWITCHED_OFF("fencing"))
            sessions_drop_all(self->sessions);
        token_make(services->boot, sizeof services->boot);
        warm_pool_update(self->warm_pool);
        if (!services->is_draining)
            watch_soon(self->timer);
    } else if (text_equal(verdict, "taken")) {
        if (!self->has_logged_duplicate_id)
            log_warning("another worker has this id: waiting for its lease to end");
        self->has_logged_duplicate_id = true;
    } else if (text_equal(verdict, "announce")) {
        announce_all(self);
    } else {
        services->lease_until_ms =
            self->heartbeat_ms + (int64_t)(services->config->lease_sec * 1000);
        if (!services->is_member) {
            log_info("serving the profiles %s", buf_text(&self->profiles));
            take_revisions(self, reply_bytes(reply_at(reply, 2)));
            services->is_member = true;
            intake_wait(self->intake);
        }
        if (text_equal(verdict, "drain") && !services->is_draining)
            self->on_drain(self->arg);
        warm_pool_update(self->warm_pool);
    }
}

/* worker_beat.lua withdraws these profiles, so that their sessions go to other workers. */
static void add_unavailable(const struct services *services, struct command *command)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < services->instances.count; i++) {
        const struct backend_instance *instance = services->instances.items[i];
        if (!services_instance_is_available(services, instance))
            buf_printf(&names, "%s%s", names.len ? "," : "", instance->profile->name);
    }
    command_add_field(command, "unavailable", buf_text(&names));
}

static void send_heartbeat(void *arg)
{
    struct membership *self = arg;
    struct services *services = self->services;
    const struct config *config = services->config;
    watch_after(self->timer, daemon_beat_ms(self->daemon));
    if (self->is_heartbeat_pending)
        return;

    struct command command = redis_script(services->redis, SCRIPT_WORKER_BEAT);
    command_add_text(&command, services->boot);
    command_add_int(&command, !services->is_member && !services->is_draining);
    command_add_text(&command, self->epoch);
    command_add_int(&command, (int64_t)(config->lease_sec * 1000));
    command_add(&command, js_text(self->specs));
    AUTO_JS json_object *latencies = sessions_take_latencies(self->sessions);
    command_add(&command, js_text(latencies));
    command_add_int_field(&command, "beat_number", ++self->beat_number);
    command_add_field(&command, "state", services->is_draining ? "draining" : "ready");
    command_add_field(&command, "profiles", buf_text(&self->profiles));
    add_unavailable(services, &command);
    command_add_field(&command, "reaches", buf_text(&self->reaches));
    command_add_int_field(&command, "capacity", config->capacity);
    command_add_int_field(&command, "running",
                          (int64_t)sessions_count(self->sessions).running_jobs);
    command_add_int_field(&command, "warm", (int64_t)warm_pool_ready_count(self->warm_pool));
    command_add_int_field(&command, "unsaved_ms", sessions_unsaved_ms(self->sessions));
    command_add_int_field(&command, "grace_ms", (int64_t)(config->grace_sec * 1000));
    daemon_describe(self->daemon, &command);
    self->is_heartbeat_pending = true;
    self->heartbeat_ms = clock_ms();
    redis_send(services->redis, &command, on_heartbeat_reply, self);
}

struct membership *membership_new(struct daemon *daemon, struct intake *intake,
                                  struct warm_pool *warm_pool, loop_fn *on_drain, void *arg)
{
    struct services *services = intake->services;
    struct membership *self = mem_alloc(sizeof *self);
    *self = (struct membership){daemon,
                                services,
                                intake->sessions,
                                intake,
                                warm_pool,
                                on_drain,
                                arg,
                                .specs = json_object_new_object()};
    for (size_t i = 0; i < services->instances.count; i++) {
        const struct backend_instance *instance = services->instances.items[i];
        buf_printf(&self->profiles, "%s%s", i ? "," : "", instance->profile->name);
        if (instances_in_reach(&services->instances, instance->reach) == instance)
            buf_printf(&self->reaches, "%s%s", i ? "," : "", instance->reach);
        js_push_str(js_array(self->specs, instance->profile->name),
                    spec_signature(instance->profile).text);
        js_push_str(js_array(self->specs, instance->profile->name), "0");
    }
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

void membership_end(struct membership *membership, redis_fn *fn, void *arg)
{
    struct services *services = membership->services;
    struct command command = redis_script(services->redis, SCRIPT_LEAVE);
    command_add_field(&command, "worker", services->boot);
    watch_stop(membership->timer);
    redis_send(services->redis, &command, fn, arg);
}

void membership_free(struct membership *membership)
{
    if (!membership)
        return;
    watch_free(membership->timer);
    json_object_put(membership->specs);
    buf_free(&membership->profiles);
    buf_free(&membership->reaches);
    free(membership);
}
