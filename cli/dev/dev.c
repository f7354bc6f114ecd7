/* boxfleet dev */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli/common/command.h"
#include "cli/dashboard/dashboard.h"
#include "cli/dev/e2b_profile.h"
#include "cli/dev/gateway_access.h"
#include "cli/dev/servers.h"
#include "cli/view/view.h"
#include "lib/config/fleets.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"
#include "service/daemon.h"
#include "worker/backend/instances.h"

#define CHECK_MS 25
#define START_TIMEOUT_MS 120000
#define ANY_PORT "127.0.0.1:0"

struct dev {
    struct invocation *call;
    struct config *config;
    struct error *err;
    char *dir;
    int lock; /* the directory, with an flock */
    int workers;
    int64_t started_ms;

    struct loop *loop;
    struct pool *pool;
    struct reader reader; /* a pool thread owns these two while is_polling */
    json_object *status;
    struct gateway_access access;
    char *e2b_notice;
    struct dashboard *dashboard;
    struct dev_broker broker;
    struct supervisor *supervisor;
    struct watch *timer;
    bool is_polling;
    bool was_ready;
    bool awaits_reindex; /* its store is its own, and so small */
    enum { DEV_STARTING_REDIS, DEV_STARTING_DAEMONS, DEV_READY, DEV_STOPPING } state;
};

static void stop(void *arg)
{
    struct dev *dev = arg;
    dev->state = DEV_STOPPING;
    unlinkat(dev->lock, "env", 0);
    supervisor_stop(dev->supervisor);
}

/* The daemons get this command's own settings, with the addresses of its servers. */
static bool add_daemon(struct dev *dev, const char *role, const char *id, int rank)
{
    json_object *argv = json_object_new_array();
    AUTO_FREE char *program = spawn_own_path();
    AUTO_FREE char *name = mem_printf("%s %s", role, id);
    js_push_str(argv, program);
    js_push_str(argv, role);
    js_pushf(argv, "--brokers=%s", dev->config->brokers);
    js_pushf(argv, "--redis=%s", dev->config->redis);
    js_pushf(argv, "--blobs=%s", dev->config->blobs);
    js_pushf(argv, "--id=%s", id);
    js_pushf(argv, "--state-dir=%s", dev->config->state_dir);
    js_pushf(argv, "--fleet=%s", dev->config->fleet);
    js_push_str(argv, "--listen=" ANY_PORT);
    js_pushf(argv, "--gateway-listen=%s", dev->config->gateway_listen);
    if (dev->config->dev_profiles)
        js_pushf(argv, "--dev-profiles=%s", dev->config->dev_profiles);
    if (dev->broker.cluster)
        js_pushf(argv, "--builtin-broker=%s", dev->config->brokers);
    return supervisor_add(dev->supervisor, name, program, argv, rank, dev->err);
}

static bool prepare_gateway(struct dev *dev)
{
    const char *image = js_str(dev->call->options, "e2b_image");
    dev->e2b_notice = e2b_profile_prepare(dev->config, dev->dir, image, dev->err);
    return dev->e2b_notice && gateway_access_open(&dev->access, dev->config, dev->lock, dev->err);
}

/* The scheduler comes first, as it takes the longest, and needs nothing of prepare_gateway. */
static bool add_daemons(struct dev *dev)
{
    config_export(dev->call->options);
    bool added = add_daemon(dev, "scheduler", "s1", 1) && prepare_gateway(dev);
    for (int i = 1; added && i <= dev->workers; i++) {
        AUTO_FREE char *id = mem_printf("w%d", i);
        added = add_daemon(dev, "worker", id, 2);
    }
    dev->state = DEV_STARTING_DAEMONS;
    return added && add_daemon(dev, "gateway", "g1", 3);
}

/* Without these, a command would take the bucket for one of Amazon's. */
static void write_s3_settings(const struct config *config, struct buf *lines)
{
    const char *const settings[][2] = {
        {"ENDPOINT", config->s3_endpoint},
        {"REGION", config->s3_region},
        {"CA_FILE", config->s3_ca_file},
        {"ADDRESSING", config->s3_addressing},
        {"ACCESS_KEY_ID", config->s3_access_key_id},
        {"ACCESS_KEY_ID_FILE", config->s3_access_key_id_file},
        {"SECRET_ACCESS_KEY", config->s3_secret_access_key},
        {"SECRET_ACCESS_KEY_FILE", config->s3_secret_access_key_file},
        {"SESSION_TOKEN", config->s3_session_token},
        {"SESSION_TOKEN_FILE", config->s3_session_token_file},
    };
    for (size_t i = 0; text_starts(config->blobs, "s3://") && i < COUNT_OF(settings); i++)
        if (settings[i][1])
            buf_printf(lines, "BOXFLEET_S3_%s=%s\n", settings[i][0], settings[i][1]);
}

static bool publish_addresses(struct dev *dev)
{
    const struct config *config = dev->config;
    AUTO_BUF struct buf lines = {0};
    buf_printf(&lines, "BOXFLEET_BROKERS=%s\nBOXFLEET_REDIS=%s\nBOXFLEET_BLOBS=%s\n",
               config->brokers, config->redis, config->blobs);
    if (dev->broker.cluster)
        buf_printf(&lines, "BOXFLEET_BUILTIN_BROKER=%s\n", config->brokers);
    gateway_access_write_addresses(&dev->access, &lines);
    int shown_len = (int)lines.len;
    gateway_access_write_keys(&dev->access, &lines);
    write_s3_settings(config, &lines);
    if (!fs_write_file(dev->lock, "env.new", buf_bytes(&lines), 0600, dev->err) ||
        !fs_rename(dev->lock, "env.new", dev->lock, "env", dev->err))
        return false;
    printf("The fleet is ready, with %d worker%s. Ctrl-C stops it. %s/env has the gateway's key, "
           "and these addresses:\n%.*s%s\n",
           dev->workers, text_plural(dev->workers), dev->dir, shown_len, lines.data,
           dev->e2b_notice);
    if (dev->broker.cluster)
        puts("The built-in broker keeps only 5 MiB a partition and drops older records, read or "
             "not. It suits only clients based on librdkafka: franz-go cannot connect, and kafkajs "
             "is slow. For those, and for real work, start a Kafka and give --brokers:\n"
             "  docker run -d -p 127.0.0.1:9092:9092 apache/kafka\n"
             "  boxfleet dev --brokers localhost:9092");
    dashboard_print_address(dev->dashboard);
    return true;
}

/* Matches daemons by process id, as Redis may still list those of an earlier run. */
static bool is_own(const struct dev *dev, const json_object *daemon)
{
    return supervisor_has(dev->supervisor, (pid_t)js_int(daemon, "pid", -1));
}

static bool is_ready(const struct dev *dev, json_object *status)
{
    int ready = 0;
    json_object *kinds[] = {js_get(status, "workers"), js_get(status, "schedulers")};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
        for (size_t i = 0; i < js_len(kinds[kind]); i++) {
            json_object *daemon = js_at(kinds[kind], i);
            ready += is_own(dev, daemon) && *js_str_or(daemon, "partitions", "all");
        }
    json_object *gateways = js_get(status, "gateways");
    for (size_t i = 0; i < js_len(gateways); i++)
        ready += is_own(dev, js_at(gateways, i)) &&
                 text_equal(js_str(js_at(gateways, i), "state"), "ready");
    return ready == dev->workers + 2 && !(dev->awaits_reindex && js_bool(status, "reindexing"));
}

static void read_status(void *arg)
{
    struct dev *dev = arg;
    struct error ignored;
    dev->status = view_status(&dev->reader, &ignored);
}

static void on_status(void *arg)
{
    struct dev *dev = arg;
    AUTO_JS json_object *status = STEAL(dev->status);
    dev->is_polling = false;
    if (!status || dev->state == DEV_STOPPING)
        return;
    bool has_daemons = dev->state == DEV_STARTING_DAEMONS;
    if (has_daemons && !is_ready(dev, status))
        return;
    if (has_daemons) {
        dev->state = DEV_READY;
        dev->was_ready = true;
        watch_stop(dev->timer);
        reader_close(&dev->reader);
    }
    log_setup_from(dev->config, "dev");
    if (!(has_daemons ? publish_addresses(dev) : add_daemons(dev)))
        stop(dev);
}

/* Polls until the fleet is ready. A child that dies before then is fatal, as it would die again. */
static void check_start(void *arg)
{
    struct dev *dev = arg;
    const char *dead_child = supervisor_dead_child(dev->supervisor);
    if (dev->state == DEV_STOPPING)
        return;
    if (dead_child || clock_ms() - dev->started_ms > START_TIMEOUT_MS) {
        error_set(dev->err, ERROR_SYSTEM,
                  "%s did not start: see the messages above, and %s/redis/redis.log",
                  dead_child ? dead_child : "the fleet", dev->dir);
        stop(dev);
        return;
    }
    watch_after(dev->timer, CHECK_MS);
    if (dev->is_polling)
        return;
    dev->is_polling = true;
    pool_run(dev->pool, read_status, on_status, dev);
}

static bool lock_dir(struct dev *dev)
{
    const char *given = js_str_or(dev->call->options, "dir", DEV_DIR);
    if (!fs_make_dirs(given, 0755, dev->err))
        return false;
    dev->dir = realpath(given, NULL);
    dev->lock = open(given, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!dev->dir || dev->lock < 0)
        return error_system(dev->err, "opening %s", given);
    if (flock(dev->lock, LOCK_EX | LOCK_NB) != 0)
        return error_set(dev->err, ERROR_SYSTEM,
                         "another `boxfleet dev` runs in %s: stop it, or give --dir", dev->dir);
    unlinkat(dev->lock, "env", 0);
    return true;
}

static bool start_servers(struct dev *dev)
{
    struct config *config = dev->config;
    AUTO_FREE char *here = realpath(".", NULL);
    dev->awaits_reindex = !config->blobs;
    if (!config->blobs) {
        config->blobs = path_join(dev->dir, "blobs");
    } else if (here && !strchr(config->blobs, ':')) {
        AUTO_FREE char *absolute = path_resolve(here, config->blobs);
        mem_set(&config->blobs, absolute);
    }
    if (!config->state_dir)
        config->state_dir = path_join(dev->dir, "sandboxes");
    /* Each dev fleet has its own Redis, so it must not adopt the sandboxes of another that shares
     * its blob store. */
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    AUTO_FREE char *identity = mem_printf("%s %s", host, dev->dir);
    if (!config->fleet)
        config->fleet = mem_printf("dev-%.16s", digest_hex(digest_of(bytes_of(identity)).text));
    /* A new built-in broker starts its offsets over, so what Redis knew of them would be wrong. */
    AUTO_FREE char *data = path_join(dev->dir, "redis");
    AUTO_FREE char *journal = path_join(data, "appendonlydir");
    if (!config->brokers && (!fs_remove(AT_FDCWD, journal, dev->err) ||
                             !dev_broker_start(&dev->broker, config, dev->err)))
        return false;
    return dev_redis_start(dev->supervisor, data, config, dev->err);
}

/* Another fleet may have the usual port. */
static bool start_dashboard(struct dev *dev)
{
    const char *given = js_str(dev->call->options, "listen");
    dev->dashboard =
        dashboard_open(dev->loop, dev->config, given ? given : DASHBOARD_ADDRESS, NULL, dev->err);
    if (!dev->dashboard && !given && dev->err->number == EADDRINUSE) {
        dev->err->code = ERROR_NONE;
        dev->dashboard = dashboard_open(dev->loop, dev->config, ANY_PORT, NULL, dev->err);
    }
    return dev->dashboard;
}

/* Removes the sandboxes of workers that were killed, or had a job that outlasted the drain. */
static void clear_sandboxes(struct config *config)
{
    bool uses_bubblewrap = false;
    for (size_t i = 0; i < config->profile_count; i++)
        uses_bubblewrap |= text_equal(config->profiles[i].backend, "bubblewrap");
    if (config->dev_profiles && !uses_bubblewrap)
        config_add_profile(config, "e2b");
    AUTO_INSTANCES struct instances instances = {0};
    struct error err;
    size_t count = 0;
    if (!instances_prepare(&instances, config, &err) ||
        !instances_identify(&instances, NULL, &err) || !instances_open(&instances, &err) ||
        !instances_clear(&instances, &count, &err))
        log_warning("sandboxes may be left until grace_sec has passed: %s", err.message);
    if (count)
        fprintf(
            stderr,
            "Sandboxes that had not hibernated are removed: %zu. Their sessions lose any changes "
            "that were not saved.\n",
            count);
}

static void run(struct dev *dev)
{
    static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
    struct watch *signals[COUNT_OF(stop_signals)];
    dev->loop = loop_new();
    dev->pool = pool_new(dev->loop, 1);
    dev->supervisor = supervisor_new(dev->loop);
    dev->timer = watch_timer(dev->loop, check_start, dev);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        watch_start(signals[i] = watch_signal(dev->loop, stop_signals[i], stop, dev));

    /* Hides connection warnings until Redis has started. */
    log_setup("dev", LOG_ERROR, LOG_BARE);
    dev->reader.config = dev->config;
    if (start_dashboard(dev) && start_servers(dev))
        watch_after(dev->timer, CHECK_MS);
    else
        stop(dev);
    loop_run(dev->loop);

    supervisor_free(dev->supervisor); /* first, or its SIGCHLD handler would interrupt waits */
    if (dev->was_ready)
        clear_sandboxes(dev->config);
    pool_free(dev->pool);
    reader_close(&dev->reader);
    json_object_put(dev->status);
    gateway_access_close(&dev->access);
    free(dev->e2b_notice);
    dashboard_free(dev->dashboard);
    dev_broker_stop(&dev->broker);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        watch_free(signals[i]);
    watch_free(dev->timer);
    loop_free(dev->loop);
}

int command_dev(struct invocation *call, struct error *err)
{
    double workers;
    if (js_get(call->options, "redis"))
        return usage_error(err, "dev starts a Redis of its own, so it takes no --redis");
    if (call->config.dev_profiles)
        return usage_error(err, "dev sets dev_profiles itself: put profiles in the config file");
    if (fleets_count(&call->config) > 1)
        return usage_error(err, "dev runs one fleet, so its config file takes no fleets");
    if (!option_number(call, "workers", 2, 64, &workers, err))
        return EXIT_USAGE;
    struct dev dev = {.call = call,
                      .config = &call->config,
                      .err = err,
                      .lock = -1,
                      .access = GATEWAY_ACCESS_NONE,
                      .workers = (int)workers,
                      .started_ms = clock_ms()};
    if (lock_dir(&dev))
        run(&dev);
    fd_close(&dev.lock);
    free(dev.dir);
    return err->code ? EXIT_FAILURE : EXIT_SUCCESS;
}
