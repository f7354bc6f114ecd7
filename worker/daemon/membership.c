#include "worker/daemon/membership.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/token.h"
#include "service/monitor.h"
#include "worker/daemon/metrics.h"
#include "worker/daemon/probes.h"
#include "worker/jobs/exec.h"
#include "worker/sandbox/warm_pool.h"
#include "worker/session/fenced.h"

struct membership {
    struct worker *worker;
    loop_fn *on_drain;
    void *arg;
    struct buf profiles;
    struct buf reaches;
    json_object *specs; /* as worker_beat.lua takes them */
    char epoch[32];

    struct watch *timer;
    bool is_beating;
    int64_t beat_ms; /* when the latest was sent */
    int64_t beat_number;
    bool told_taken;
    bool has_resigned;
};

bool worker_has_lease(const struct worker *worker)
{
    return clock_ms() < worker->lease_until_ms || SWITCHED_OFF("fencing");
}

static void drop_sessions(struct worker *worker)
{
    worker->intake.open = false;
    MAP_EACH (item, &worker->sessions)
        session_drop(item.value);
}

struct announcement {
    struct worker *worker;
    char *key;
    int64_t fence;
};

static void on_announced(void *arg, const redisReply *reply)
{
    AUTO_FREE struct announcement *about = arg;
    AUTO_FREE char *key = about->key;
    struct session *session = map_get(&about->worker->sessions, key);
    if (text_equal(reply_text(reply), "fenced") && session && session->fence == about->fence)
        session_drop(session);
}

/* It reads only what is the loop's, so a task may be running. */
static void announce(struct membership *self, struct session *session)
{
    if (session->state == SESSION_RUNNING) /* Redis may have lost chunks, and their count */
        exec_cut_stream(session->work);
    struct work *work = session->next ? session->next : session->work;
    AUTO_JS json_object *in_hand = NULL;
    if (work && work->claim && !(session->state == SESSION_FINISHING && work == session->work))
        in_hand = js_copy(work->claim);
    AUTO_JS json_object *ledger =
        session->told && !SWITCHED_OFF("ledger") ? ledger_write(&session->ledger, SIZE_MAX) : NULL;

    struct command command = fenced_script(session, SCRIPT_ANNOUNCE);
    command_add_text(&command, self->epoch);
    json_object *parts[] = {session->told, ledger, in_hand};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        command_add_text(&command, parts[i] ? js_text(parts[i]).data : "null");
    command_add_int(&command, session->last_seq);

    struct announcement *about = mem_alloc(sizeof *about);
    *about = (struct announcement){self->worker, mem_strdup(session->key), session->fence};
    redis_send(self->worker->daemon.redis, &command, on_announced, about);
}

/* The next beat comes behind these scripts, and tells Redis that there are no more. */
static void announce_all(struct membership *self)
{
    struct worker *worker = self->worker;
    log_warning("Redis was restarted, emptied or replaced: announcing %zu sessions",
                map_count(&worker->sessions));
    /* A job that is on its way here comes from what Redis has lost. */
    redis_reconnect(worker->daemon.blocking);
    MAP_EACH (item, &worker->sessions)
        announce(self, item.value);
    spares_announce(worker->spares);
    watch_soon(self->timer);
}

static void take_revisions(struct membership *self, struct bytes specs)
{
    struct worker *worker = self->worker;
    json_object_put(self->specs);
    self->specs = js_parse(specs);
    for (size_t i = 0; i < worker->config->profile_count; i++)
        worker->revisions[i] =
            strtoll(js_str_at(js_get(self->specs, worker->config->profiles[i].name), 1), NULL, 10);
}

static void on_beat_reply(void *arg, const redisReply *reply)
{
    struct membership *self = arg;
    struct worker *worker = self->worker;
    const char *verdict = reply_text(reply_at(reply, 0));
    self->is_beating = false;
    if (*verdict)
        monitor_note_beat(worker->daemon.monitor);
    if (self->has_resigned || !*verdict)
        return;
    snprintf(self->epoch, sizeof self->epoch, "%s", reply_text(reply_at(reply, 1)));

    if (text_equal(verdict, "evicted")) {
        log_warning("the fleet gave this worker up for dead: leaving its sessions to others, and "
                    "joining again");
        worker->lease_until_ms = 0;
        worker->intake.open = false;
        if (!SWITCHED_OFF("fencing"))
            drop_sessions(worker);
        token_make(worker->boot, sizeof worker->boot);
        spares_tend(worker->spares);
        if (!worker->is_draining)
            watch_soon(self->timer);
    } else if (text_equal(verdict, "taken")) {
        if (!self->told_taken)
            log_warning("another worker has this id: waiting for its lease to end");
        self->told_taken = true;
    } else if (text_equal(verdict, "announce")) {
        announce_all(self);
    } else {
        worker->lease_until_ms = self->beat_ms + (int64_t)(worker->config->lease_sec * 1000);
        if (!worker->intake.open) {
            log_info("serving the profiles %s", buf_text(&self->profiles));
            take_revisions(self, reply_bytes(reply_at(reply, 2)));
            worker->intake.open = true;
            intake_wait(worker);
        }
        if (text_equal(verdict, "drain") && !worker->is_draining)
            self->on_drain(self->arg);
        spares_tend(worker->spares);
    }
}

/* worker_beat.lua withdraws these profiles, so that their sessions go to other workers. */
static void add_unavailable(const struct worker *worker, struct command *command)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < worker->instances.count; i++) {
        const struct backend_instance *instance = worker->instances.items[i];
        if (!probes_site_is_available(worker, instance))
            buf_printf(&names, "%s%s", names.len ? "," : "", instance->profile->name);
    }
    command_add_field(command, "unavailable", buf_text(&names));
}

static void beat(void *arg)
{
    struct membership *self = arg;
    struct worker *worker = self->worker;
    const struct config *config = worker->config;
    watch_after(self->timer, daemon_beat_ms(&worker->daemon));
    if (self->is_beating)
        return;

    struct command command = redis_script(worker->daemon.redis, SCRIPT_WORKER_BEAT);
    command_add_text(&command, worker->boot);
    command_add_int(&command, !worker->intake.open && !worker->is_draining);
    command_add_text(&command, self->epoch);
    command_add_int(&command, (int64_t)(config->lease_sec * 1000));
    command_add(&command, js_text(self->specs));
    AUTO_JS json_object *latencies = meter_take_latencies(worker->meter);
    command_add(&command, js_text(latencies));
    command_add_int_field(&command, "beat_number", ++self->beat_number);
    command_add_field(&command, "state", worker->is_draining ? "draining" : "ready");
    command_add_field(&command, "profiles", buf_text(&self->profiles));
    add_unavailable(worker, &command);
    command_add_field(&command, "reaches", buf_text(&self->reaches));
    command_add_int_field(&command, "capacity", config->capacity);
    command_add_int_field(&command, "running", (int64_t)worker->running);
    command_add_int_field(&command, "warm", (int64_t)spares_ready(worker->spares));
    command_add_int_field(&command, "unsaved_ms", meter_unsaved_ms(worker));
    command_add_int_field(&command, "grace_ms", (int64_t)(config->grace_sec * 1000));
    daemon_describe(&worker->daemon, &command);
    self->is_beating = true;
    self->beat_ms = clock_ms();
    redis_send(worker->daemon.redis, &command, on_beat_reply, self);
}

struct membership *membership_new(struct worker *worker, loop_fn *on_drain, void *arg)
{
    struct membership *self = mem_alloc(sizeof *self);
    *self = (struct membership){worker, on_drain, arg, .specs = json_object_new_object()};
    for (size_t i = 0; i < worker->instances.count; i++) {
        const struct backend_instance *instance = worker->instances.items[i];
        buf_printf(&self->profiles, "%s%s", i ? "," : "", instance->profile->name);
        if (instances_in_reach(&worker->instances, instance->reach) == instance)
            buf_printf(&self->reaches, "%s%s", i ? "," : "", instance->reach);
        js_push_str(js_array(self->specs, instance->profile->name),
                    spec_signature(instance->profile).text);
        js_push_str(js_array(self->specs, instance->profile->name), "0");
    }
    token_make(worker->boot, sizeof worker->boot);
    self->timer = watch_timer(worker->daemon.loop, beat, self);
    watch_soon(self->timer);
    return self;
}

void membership_beat_soon(struct membership *membership)
{
    watch_soon(membership->timer);
}

void membership_resign(struct membership *membership)
{
    membership->has_resigned = true;
    drop_sessions(membership->worker);
}

void membership_end(struct membership *membership, redis_fn *fn, void *arg)
{
    struct worker *worker = membership->worker;
    struct command command = redis_script(worker->daemon.redis, SCRIPT_LEAVE);
    command_add_field(&command, "worker", worker->boot);
    watch_stop(membership->timer);
    redis_send(worker->daemon.redis, &command, fn, arg);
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
