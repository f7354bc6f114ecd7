/* The scheduler's life: waiting for its servers, its lease, and draining. */
#include "scheduler/scheduler.h"

#include <stdio.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "scheduler/backlog.h"
#include "scheduler/commits.h"
#include "scheduler/tally.h"
#include "scheduler/topics.h"
#include "service/monitor.h"

#define REACH_MS 2000
#define COMPLAINT_MS 30000
#define DRAIN_CHECK_MS 20
#define GOODBYE_MS 2000

struct life {
    struct scheduler scheduler;
    struct error *err; /* set if it must stop */

    struct {
        bool busy;
        _Atomic bool ready; /* the probe reads it on a pool thread */
        bool builtin;
        struct error err;
        int64_t complained_ms;
    } kafka;

    bool beating;
    char epoch[32];   /* empty until Redis has answered */
    char created[32]; /* when Redis created this scheduler's record and inbox */
    char *census;
    bool has_peers;

    struct watch *drain_timer;
    int64_t drain_until_ms;
    bool leaving;
};

static void end_life(struct life *life)
{
    loop_stop(life->scheduler.daemon.loop);
}

static void start_if_ready(struct life *life)
{
    struct scheduler *scheduler = &life->scheduler;
    if (scheduler->consumer || scheduler->draining || !life->kafka.ready || !*life->epoch)
        return;
    scheduler->consumer = consumer_new(scheduler, life->kafka.builtin, life->err);
    if (!scheduler->consumer)
        end_life(life);
    else
        log_info("reading %s", scheduler->daemon.config->jobs_topic);
}

static bool probe_kafka(void *arg, struct error *err)
{
    struct life *life = arg;
    const struct config *config = life->scheduler.daemon.config;
    rd_kafka_t *kafka = life->scheduler.admin;
    bool builtin;
    return kafka_reach(kafka, config, REACH_MS, &builtin, err) &&
           (!life->kafka.ready || topics_check_jobs(kafka, config, err));
}

static void prepare_kafka(void *arg)
{
    struct life *life = arg;
    const struct config *config = life->scheduler.daemon.config;
    rd_kafka_t *kafka = life->scheduler.admin;
    life->kafka.err.code = ERROR_NONE;
    if (kafka_reach(kafka, config, REACH_MS, &life->kafka.builtin, &life->kafka.err))
        topics_ensure(kafka, config, &life->kafka.err);
}

static void on_kafka_prepared(void *arg)
{
    struct life *life = arg;
    life->kafka.busy = false;
    life->kafka.ready = !life->kafka.err.code;
    if (!life->kafka.ready &&
        (!life->kafka.complained_ms || clock_ms() - life->kafka.complained_ms > COMPLAINT_MS)) {
        life->kafka.complained_ms = clock_ms();
        log_warning("%s: waiting for it", life->kafka.err.message);
    }
    start_if_ready(life);
}

static void on_beat_reply(void *arg, const redisReply *reply)
{
    struct life *life = arg;
    struct scheduler *scheduler = &life->scheduler;
    life->beating = false;
    if (reply_failed(reply))
        return;
    monitor_note_beat(scheduler->daemon.monitor);
    const char *epoch = reply_text(reply_at(reply, 0));
    const char *created = reply_text(reply_at(reply, 1));
    bool is_new = !text_equal(created, life->created);
    snprintf(life->created, sizeof life->created, "%s", created);
    life->has_peers = reply_int(reply_at(reply, 3)) > 1;

    mem_set(&life->census, reply_text(reply_at(reply, 4)));

    bool is_new_epoch = *life->epoch && !text_equal(epoch, life->epoch);
    if (is_new_epoch) /* it may still be reading from the last primary */
        redis_reconnect(scheduler->daemon.blocking);
    if (is_new_epoch || (is_new && scheduler->consumer)) {
        log_warning("%s: admitting the unfinished jobs again",
                    is_new_epoch ? "Redis was restarted, emptied or replaced"
                                 : "this scheduler's lease ran out");
        admission_repeat(scheduler);
    }
    if (is_new)
        inbox_start(scheduler);
    snprintf(life->epoch, sizeof life->epoch, "%s", epoch);
    if (reply_int(reply_at(reply, 2)))
        placer_wake(scheduler);
    start_if_ready(life);
    backlog_measure(scheduler->backlog);
}

static void on_beat(void *arg)
{
    struct life *life = arg;
    struct scheduler *scheduler = &life->scheduler;
    struct daemon *daemon = &scheduler->daemon;
    watch_after(scheduler->beat, daemon_beat_ms(daemon));

    if (!publisher_tend(scheduler->publisher, life->err))
        end_life(life);
    if (!life->kafka.ready && !life->kafka.busy) {
        life->kafka.busy = true;
        pool_run(daemon->pool, prepare_kafka, on_kafka_prepared, life);
    }
    if (scheduler->consumer)
        consumer_tend(scheduler->consumer);
    release_send_delivered(scheduler);
    if (scheduler->inbox.timer) /* a rebalance may have emptied the publisher */
        inbox_read(scheduler);
    if (life->beating || life->leaving)
        return;

    struct command command = redis_script(daemon->redis, SCRIPT_SCHEDULER_BEAT);
    command_add_int(&command, (int64_t)(daemon->config->lease_sec * 1000));
    command_add_int(&command, daemon->config->remember_sec);
    command_add_text(&command, life->epoch);
    command_add_text(&command, life->census);
    AUTO_JS json_object *uncommitted = commits_outstanding(scheduler);
    command_add(&command, js_text(uncommitted));
    AUTO_JS json_object *incidents = incidents_recent(&scheduler->incidents);
    command_add(&command, js_text(incidents));
    daemon_describe(daemon, &command);
    backlog_describe(scheduler->backlog, &command);
    life->beating = true;
    redis_send(daemon->redis, &command, on_beat_reply, life);
}

static void on_left(void *arg, const redisReply *reply)
{
    (void)reply;
    end_life(arg);
}

/* Another scheduler can take unfinished jobs over at once. The last one waits for them. */
static bool is_drained(const struct life *life)
{
    const struct scheduler *scheduler = &life->scheduler;
    return !scheduler->consumer ||
           ((life->has_peers || !map_count(&scheduler->tickets)) &&
            publisher_is_empty(scheduler->publisher) && commits_are_current(scheduler));
}

static void check_drain(void *arg)
{
    struct life *life = arg;
    struct daemon *daemon = &life->scheduler.daemon;
    if (life->leaving) { /* Redis has not answered the goodbye */
        end_life(life);
        return;
    }
    life->leaving = is_drained(life) || clock_ms() >= life->drain_until_ms;
    watch_after(life->drain_timer, life->leaving ? GOODBYE_MS : DRAIN_CHECK_MS);
    if (!life->leaving)
        return;
    struct command command = redis_script(daemon->redis, SCRIPT_LEAVE);
    command_add_text(&command, "scheduler");
    redis_send(daemon->redis, &command, on_left, life);
}

static void on_stop(void *arg)
{
    struct life *life = arg;
    struct scheduler *scheduler = &life->scheduler;
    double timeout_sec = scheduler->draining ? 0 : scheduler->daemon.config->drain_sec;
    log_info(scheduler->draining ? "stopping now" : "draining");
    scheduler->draining = true;
    life->drain_until_ms = clock_ms() + (int64_t)(timeout_sec * 1000);
    if (scheduler->consumer)
        consumer_on_progress(scheduler->consumer);
    if (!life->leaving)
        check_drain(life);
}

static const char *hindrance(void *arg)
{
    const struct life *life = arg;
    if (life->scheduler.draining)
        return "the scheduler is draining";
    return life->scheduler.consumer ? NULL : "the scheduler is starting";
}

static void write_metrics(void *arg, struct buf *out)
{
    struct life *life = arg;
    tally_write_metrics(life->scheduler.tally, out);
    incidents_write_metrics(&life->scheduler.incidents, out);
    backlog_write_metrics(life->scheduler.backlog, out);
}

bool scheduler_run(const struct config *config, struct error *err)
{
    enum { MAX_THREADS = 8 };
    struct life life = {.err = err};
    struct scheduler *scheduler = &life.scheduler;
    struct daemon *daemon = &scheduler->daemon;
    err->code = ERROR_NONE;
    scheduler->budget.config = config;
    scheduler->tally = tally_new();
    scheduler->backlog = backlog_new(scheduler);
    /* An earlier scheduler of the same id may have left answers in the inbox, under its tickets. */
    scheduler->ticket_count = clock_wall_ms() * 100000;
    if (daemon_open(daemon, "scheduler", config, MAX_THREADS, on_stop, &life, err) &&
        monitor_start(daemon, (struct monitored){hindrance, write_metrics, &life}, err))
        scheduler->admin = kafka_admin_new(config, err);
    if (scheduler->admin)
        scheduler->publisher =
            publisher_new(daemon, &scheduler->incidents, ticket_on_published, scheduler, err);
    if (scheduler->publisher) {
        admission_start(scheduler);
        monitor_probe(daemon->monitor, "kafka", probe_kafka, &life);
        life.drain_timer = watch_timer(daemon->loop, check_drain, &life);
        scheduler->beat = watch_timer(daemon->loop, on_beat, &life);
        watch_soon(scheduler->beat);
        loop_run(daemon->loop);
    }

    daemon_hang_up(daemon);
    /* Leaving the group hands the partitions over at once, but blocks if Kafka is down. */
    consumer_free(scheduler->consumer, commits_are_current(scheduler));
    publisher_free(scheduler->publisher);
    kafka_destroy(scheduler->admin);
    map_free(&scheduler->tickets);
    map_free(&scheduler->budget.by_owner);
    watch_free(scheduler->admission.timer);
    watch_free(scheduler->inbox.timer);
    watch_free(scheduler->beat);
    watch_free(life.drain_timer);
    free(life.census);
    free(scheduler->tally);
    backlog_free(scheduler->backlog);
    buf_free(&scheduler->delivered.jobs.words);
    daemon_close(daemon);
    return !err->code;
}
