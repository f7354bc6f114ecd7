/* The worker's life: waiting for its servers, serving, and draining. */
#include "worker/daemon/worker.h"

#include <string.h>
#include <sys/resource.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/spawn.h"
#include "service/monitor.h"
#include "worker/daemon/blob_gc.h"
#include "worker/daemon/membership.h"
#include "worker/daemon/metrics.h"
#include "worker/daemon/probes.h"
#include "worker/sandbox/reaper.h"
#include "worker/sandbox/warm_pool.h"

/* Beside one for each sandbox: for jobs without a session, warm sandboxes, and Redis. */
#define SPARE_THREADS 64
#define STOP_CHECK_MS 10
#define GOODBYE_MS 2000
#define COMPLAINT_MS 30000

struct life {
    struct worker worker;
    struct error *err; /* has a code if it cannot start */
    struct membership *membership;
    struct janitor janitor;
    struct watch *tick;

    bool is_busy; /* a thread opens the instances, or sweeps */
    int64_t next_ms;
    int64_t complained_ms;

    enum { STARTING, SERVING, DRAINING, CLOSING, LEAVING } phase;
    atomic_bool stopping;
    struct watch *stop_timer;
    int64_t phase_until_ms;
};

static void on_left(void *arg, const redisReply *reply)
{
    (void)reply;
    loop_stop(((struct life *)arg)->worker.daemon.loop);
}

/* Without Redis no session can be given up. Their sandboxes then wait for the next worker. */
static bool is_drained(const struct worker *worker)
{
    if (redis_trouble(worker->daemon.redis) && !worker_has_lease(worker))
        return !worker->running;
    return !worker->intake.open || (worker->intake.drained && !map_count(&worker->sessions));
}

static void check_stop(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    bool late = clock_ms() >= life->phase_until_ms;
    bool tidy = janitor_stop(&life->janitor) && !life->is_busy && spares_are_gone(worker->spares);
    watch_after(life->stop_timer, STOP_CHECK_MS);

    if (life->phase == STARTING && tidy) {
        loop_stop(worker->daemon.loop);
    } else if (life->phase == DRAINING && (late || is_drained(worker))) {
        if (map_count(&worker->sessions))
            log_warning("%zu sessions are left as they are, for a worker in reach to adopt",
                        map_count(&worker->sessions));
        life->phase = CLOSING;
        life->phase_until_ms = clock_ms() + GOODBYE_MS;
        membership_resign(life->membership);
    } else if (life->phase == CLOSING && !worker->session_count && !worker->dialer.busy && tidy) {
        life->phase = LEAVING;
        life->phase_until_ms = clock_ms() + GOODBYE_MS;
        membership_end(life->membership, on_left, life);
    } else if (life->phase >= CLOSING && late &&
               (life->phase == LEAVING || redis_trouble(worker->daemon.redis))) {
        redis_abandon(worker->daemon.redis);
    }
}

static void on_stop(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    life->stopping = true;
    watch_soon(life->stop_timer);
    if (life->phase == SERVING) {
        log_info("draining");
        life->phase = DRAINING;
        life->phase_until_ms = clock_ms() + (int64_t)(worker->config->drain_sec * 1000);
        worker->is_draining = true;
        membership_beat_soon(life->membership);
        spares_tend(worker->spares);
    } else if (life->phase == DRAINING) {
        log_info("stopping now");
        life->phase_until_ms = 0;
    }
}

static void open_sites(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    if (instances_identify(&worker->instances, worker->store, life->err) &&
        instances_open(&worker->instances, life->err))
        life->err->code = ERROR_NONE;
}

static void tell_caveats(const struct backend_instance *instance)
{
    for (const char *line = buf_text(&instance->caveats); *line; line += *line == '\n') {
        int len = (int)strcspn(line, "\n");
        log_warning("profile %s: %.*s", instance->profile->name, len, line);
        line += len;
    }
}

static void on_sites_opened(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    enum error_code code = life->err->code;
    life->is_busy = false;
    if (code == ERROR_UNREACHABLE ||
        (code == ERROR_STORE_FAILED && worker->store->kind->is_remote)) {
        if (!life->complained_ms || clock_ms() - life->complained_ms > COMPLAINT_MS) {
            log_warning("%s: waiting for it", life->err->message);
            life->complained_ms = clock_ms();
        }
        life->err->code = ERROR_NONE;
    } else if (code) {
        loop_stop(worker->daemon.loop);
    } else if (!life->stopping) {
        for (size_t i = 0; i < worker->instances.count; i++)
            tell_caveats(worker->instances.items[i]);
        probes_add_backends(worker);
        life->phase = SERVING;
        life->membership = membership_new(worker, on_stop, life);
    }
}

static void sweep(void *arg)
{
    struct life *life = arg;
    sweeper_run(&life->worker, &life->stopping);
}

static void on_swept(void *arg)
{
    struct life *life = arg;
    life->is_busy = false;
    life->next_ms = clock_ms() + (int64_t)(life->worker.config->lease_sec * 1000);
}

static void on_tick(void *arg)
{
    struct life *life = arg;
    struct worker *worker = &life->worker;
    watch_after(life->tick, daemon_beat_ms(&worker->daemon));
    spawn_reap();
    if (life->phase == SERVING)
        janitor_tick(&life->janitor, worker);
    if (life->is_busy || life->stopping || clock_ms() < life->next_ms)
        return;
    life->is_busy = true;
    if (life->phase == STARTING)
        pool_run(worker->daemon.pool, open_sites, on_sites_opened, life);
    else
        pool_run(worker->daemon.pool, sweep, on_swept, life);
}

/* Each sandbox takes a descriptor, each of its transfers a few more, and each connection through
 * its proxy one. */
static void raise_file_limit(const struct config *config)
{
    struct rlimit limit;
    rlim_t each = 8;
    for (size_t i = 0; i < config->profile_count; i++)
        each = config->profiles[i].network_allow ? 8 + 2 * MAX_TUNNELS : each;
    rlim_t wanted = (rlim_t)config->capacity * each + 256;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    limit.rlim_cur = MIN(wanted, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur < wanted)
        log_warning("a capacity of %lld needs %llu open files: raise the limit (ulimit -n)",
                    (long long)config->capacity, (unsigned long long)wanted);
}

static bool prepare(struct worker *worker, struct error *err)
{
    const struct config *config = worker->config;
    raise_file_limit(config);
    if (!config_require(config, "blobs", err) || !(worker->store = store_open(config, err)) ||
        !instances_prepare(&worker->instances, config, err))
        return false;
    store_use_folder(worker->store, worker->instances.home.path, config->skill_cache_bytes);
    catalogs_init(&worker->catalogs, worker->store, worker->daemon.redis);
    ledgers_init(&worker->ledgers);
    worker->revisions = mem_alloc(config->profile_count * sizeof *worker->revisions);
    worker->spares = spares_new(worker);
    worker->meter = meter_new();
    probes_add_store(worker);
    struct loop *loop = worker->daemon.loop;
    worker->dialer = (struct dialer){loop, pool_new(loop, (size_t)config->capacity * DIALS_EACH)};
    return true;
}

static const char *hindrance(void *arg)
{
    const struct life *life = arg;
    if (life->phase != SERVING)
        return life->phase == STARTING ? "the worker is starting" : "the worker is draining";
    return life->worker.intake.open && worker_has_lease(&life->worker)
               ? NULL
               : "the worker has no lease in the fleet";
}

static void write_metrics(void *life, struct buf *out)
{
    meter_write_metrics(&((struct life *)life)->worker, out);
}

bool worker_run(const struct config *config, struct error *err)
{
    struct life life = {.worker.config = config, .err = err};
    struct worker *worker = &life.worker;
    struct daemon *daemon = &worker->daemon;
    size_t threads = (size_t)config->capacity + SPARE_THREADS;
    if (daemon_open(daemon, "worker", config, threads, on_stop, &life, err) &&
        monitor_start(daemon, (struct monitored){hindrance, write_metrics, &life}, err) &&
        prepare(worker, err)) {
        worker->intake.timer = watch_timer(daemon->loop, intake_wait, worker);
        life.stop_timer = watch_timer(daemon->loop, check_stop, &life);
        life.tick = watch_timer(daemon->loop, on_tick, &life);
        watch_soon(life.tick);
        loop_run(daemon->loop);
    }

    pool_free(worker->dialer.pool);
    daemon_hang_up(daemon);
    watch_free(worker->intake.timer);
    watch_free(life.stop_timer);
    watch_free(life.tick);
    membership_free(life.membership);
    spares_free(worker->spares);
    daemon_close(daemon);
    catalogs_free(&worker->catalogs);
    store_cleanup(&worker->store);
    map_free(&worker->sessions);
    instances_close(&worker->instances);
    free(worker->revisions);
    free(worker->meter);
    return !err->code;
}
