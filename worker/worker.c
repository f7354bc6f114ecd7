/* The worker's life: its membership and lease, and draining. */
#include "worker/worker.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/token.h"
#include "proto/text.h"
#include "worker/home.h"
#include "worker/janitor.h"
#include "worker/state.h"

#define SPARE_THREADS                                                                              \
    64 /* beside one for each sandbox: for jobs without a session, and for Redis */
#define STOP_CHECK_MS 10
#define GOODBYE_MS 2000

struct life {
    struct worker worker;
    struct home home;
    struct janitor janitor;
    int guest;
    struct buf profiles;

    struct watch *beat;
    bool beating;
    bool told_taken;
    bool sweeping;
    int64_t sweep_at_ms;

    enum { SERVING, DRAINING, CLOSING, LEAVING } phase;
    struct watch *stop_timer;
    int64_t phase_until_ms;
};

static void drop_sessions(struct worker *worker)
{
    worker->intake.open = false;
    MAP_EACH (item, &worker->sessions)
        session_drop(item.value);
}

static void on_beat_reply(void *arg, const redisReply *reply)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    const char *verdict = reply_failed(reply) ? "" : reply_text(reply);
    life->beating = false;
    if (life->phase > DRAINING)
        return;
    if (text_equal(verdict, "ok") && !worker->intake.open) {
        log_info("serving the profiles %s", buf_text(&life->profiles));
        worker->intake.open = true;
        intake_wait(worker);
    } else if (text_equal(verdict, "evicted")) {
        log_warning(
            "the fleet gave this worker up for dead: destroying its sandboxes, and joining again");
        drop_sessions(worker);
        token_make(worker->boot, sizeof worker->boot);
        watch_soon(life->beat);
    } else if (text_equal(verdict, "taken") && !life->told_taken) {
        log_warning("another worker has this id: waiting for its lease to end");
        life->told_taken = true;
    }
}

static void sweep(void *arg)
{
    home_sweep(&((struct life *)arg)->home);
}

static void on_swept(void *arg)
{
    struct life *life = arg;
    life->sweeping = false;
    life->sweep_at_ms = clock_ms() + (int64_t)(life->worker.config->lease_sec * 1000);
}

static void on_beat(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    struct daemon *daemon = &worker->daemon;
    watch_after(life->beat, daemon_beat_ms(daemon));
    if (!life->sweeping && clock_ms() >= life->sweep_at_ms) {
        life->sweeping = true;
        pool_run(daemon->pool, sweep, on_swept, life);
    }
    janitor_tick(&life->janitor, worker);
    if (life->beating || life->phase == LEAVING)
        return;

    struct command command = redis_script(daemon->redis, SCRIPT_WORKER_BEAT);
    command_add_text(&command, worker->boot);
    command_add_int(&command, !worker->intake.open && life->phase == SERVING);
    command_add_int(&command, (int64_t)(worker->config->lease_sec * 1000));
    command_add(&command, buf_bytes(&life->profiles));
    command_add_field(&command, "state", life->phase == SERVING ? "ready" : "draining");
    command_add_int_field(&command, "capacity", worker->config->capacity);
    command_add_int_field(&command, "running", (int64_t)worker->running);
    daemon_describe(daemon, &command);
    life->beating = true;
    redis_send(daemon->redis, &command, on_beat_reply, life);
}

static void on_left(void *arg, const redisReply *reply)
{
    (void)reply;
    loop_stop(((struct life *)arg)->worker.daemon.loop);
}

static bool has_work(const struct worker *worker)
{
    MAP_EACH (item, &worker->sessions) {
        const struct session *session = item.value;
        if (session->work || session->next)
            return true;
    }
    return false;
}

/* Sandboxes are destroyed before their sessions are given up, so that none is ever in two places.
 */
static void check_stop(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    bool late = clock_ms() >= life->phase_until_ms;
    bool quiet =
        !worker->intake.open || worker->intake.drained || redis_trouble(worker->daemon.redis);
    bool tidy = janitor_stop(&life->janitor);
    watch_after(life->stop_timer, STOP_CHECK_MS);

    if (life->phase == DRAINING && (late || (quiet && !has_work(worker)))) {
        life->phase = CLOSING;
        life->phase_until_ms = clock_ms() + GOODBYE_MS;
        drop_sessions(worker);
    } else if (life->phase == CLOSING && !worker->session_count && tidy) {
        life->phase = LEAVING;
        life->phase_until_ms = clock_ms() + GOODBYE_MS;
        struct command command = redis_script(worker->daemon.redis, SCRIPT_LEAVE);
        command_add_field(&command, "worker", worker->boot);
        redis_send(worker->daemon.redis, &command, on_left, life);
    } else if (late && (life->phase == LEAVING || redis_trouble(worker->daemon.redis))) {
        redis_abandon(worker->daemon.redis);
    }
}

static void on_stop(void *arg)
{
    struct life *life = arg;
    if (life->phase == SERVING) {
        log_info("draining");
        life->phase = DRAINING;
        life->phase_until_ms = clock_ms() + (int64_t)(life->worker.config->drain_sec * 1000);
        watch_soon(life->beat);
        watch_soon(life->stop_timer);
    } else if (life->phase == DRAINING) {
        log_info("stopping now");
        life->phase_until_ms = 0;
    }
}

/* Each sandbox takes three descriptors, and each of its transfers a few more. */
static void raise_file_limit(const struct config *config)
{
    struct rlimit limit;
    rlim_t wanted = (rlim_t)config->capacity * 8 + 256;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    limit.rlim_cur = MIN(wanted, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur < wanted)
        log_warning("a capacity of %lld needs %llu open files: raise the limit (ulimit -n)",
                    (long long)config->capacity, (unsigned long long)wanted);
}

static bool prepare(struct life *life, struct error *err)
{
    struct worker *worker = &life->worker;
    const struct config *config = worker->config;
    raise_file_limit(config);
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = &config->profiles[i];
        buf_printf(&life->profiles, "%s%s", i ? "," : "", profile->name);
        if (profile->inert.len)
            log_warning("profile %s sets %s, which this version does not enforce", profile->name,
                        buf_text(&profile->inert));
    }
    if (!config_require(config, "blobs", err) || !(worker->store = store_open(config, err)) ||
        !home_open(&life->home, config, err) || (life->guest = guest_load(config, err)) < 0)
        return false;
    store_use_folder(worker->store, life->home.path, config->skill_cache_bytes);
    catalogs_init(&worker->catalogs, worker->store, worker->daemon.redis);
    return backends_open(&worker->backends,
                         &(struct backend_host){config, life->home.path, life->guest}, err);
}

bool worker_run(const struct config *config, struct error *err)
{
    struct life life = {.worker.config = config, .guest = -1};
    struct worker *worker = &life.worker;
    struct daemon *daemon = &worker->daemon;
    size_t threads = (size_t)config->capacity + SPARE_THREADS;
    bool started =
        daemon_open(daemon, "worker", config, threads, on_stop, &life, err) && prepare(&life, err);
    if (started) {
        token_make(worker->boot, sizeof worker->boot);
        worker->intake.timer = watch_timer(daemon->loop, intake_wait, worker);
        life.stop_timer = watch_timer(daemon->loop, check_stop, &life);
        life.beat = watch_timer(daemon->loop, on_beat, &life);
        watch_soon(life.beat);
        loop_run(daemon->loop);
    }

    daemon_hang_up(daemon);
    watch_free(worker->intake.timer);
    watch_free(life.stop_timer);
    watch_free(life.beat);
    daemon_close(daemon);
    backends_close(&worker->backends);
    catalogs_free(&worker->catalogs);
    store_cleanup(&worker->store);
    map_free(&worker->sessions);
    home_close(&life.home);
    fd_close(&life.guest);
    buf_free(&life.profiles);
    return started;
}
