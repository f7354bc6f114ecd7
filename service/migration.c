#include "service/migration.h"

#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"

#define LOG_INTERVAL_MS 10000

struct migration {
    struct daemon *daemon;
    struct redis *redis; /* or NULL; unlike the daemon's links, it does not check the layout */
    struct watch *timer;
    int64_t step;
    char *obstacle;
    int64_t logged_ms;
};

static void send_step(struct migration *self);

static void set_obstacle(struct migration *self, const char *reason)
{
    free(self->obstacle);
    self->obstacle =
        mem_printf("waiting to migrate Redis's keys to layout %d: %s", REDIS_LAYOUT, reason);
    if (self->logged_ms && clock_ms() - self->logged_ms < LOG_INTERVAL_MS)
        return;
    self->logged_ms = clock_ms();
    log_warning("%s", self->obstacle);
}

static void on_step(void *arg, const struct migrate_reply *reply)
{
    struct migration *self = arg;
    if (reply->verdict == SCRIPT_ABANDONED)
        return;
    bool was_migrating = self->step > 0;
    self->step = reply->step;
    mem_set(&self->obstacle, NULL);
    if (reply->verdict == SCRIPT_RECOVERING) {
        if (!was_migrating)
            log_info("migrating Redis's keys to layout %d", REDIS_LAYOUT);
        send_step(self);
        return;
    }
    if (reply->verdict == SCRIPT_BUSY)
        set_obstacle(self, reply->reason);
    else if (reply->verdict == SCRIPT_REFUSED)
        set_obstacle(self, "allow this Redis user +scan +rename until that is done");
    else if (reply->verdict == SCRIPT_OK && was_migrating)
        log_info("Redis's keys have layout %d now", REDIS_LAYOUT);
    watch_after(self->timer, daemon_heartbeat_ms(self->daemon));
}

static void send_step(struct migration *self)
{
    struct migrate_args args = {.step = self->step};
    script_send(self->redis, script_migrate(&args, on_step, self));
}

static void on_timer(void *arg)
{
    struct migration *self = arg;
    const struct daemon *daemon = self->daemon;
    const char *error = redis_error(daemon->redis);
    if (!error || !strstr(error, "LAYOUT_OLD")) {
        mem_set(&self->obstacle, NULL);
        watch_after(self->timer, daemon_heartbeat_ms(daemon));
        return;
    }
    struct error err;
    if (!self->redis)
        self->redis = redis_open(daemon->loop, daemon->link_pool, daemon->config, daemon->id, &err);
    if (self->redis) {
        send_step(self);
    } else {
        set_obstacle(self, err.message);
        watch_after(self->timer, daemon_heartbeat_ms(daemon));
    }
}

struct migration *migration_watch(struct daemon *daemon)
{
    struct migration *self = mem_alloc(sizeof *self);
    self->daemon = daemon;
    self->timer = watch_timer(daemon->loop, on_timer, self);
    watch_after(self->timer, daemon_heartbeat_ms(daemon));
    return self;
}

const char *migration_obstacle(const struct migration *migration)
{
    return migration->obstacle;
}

void migration_free(struct migration *migration)
{
    if (!migration)
        return;
    redis_free(migration->redis);
    watch_free(migration->timer);
    free(migration->obstacle);
    free(migration);
}
