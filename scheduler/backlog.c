#include "scheduler/backlog.h"

#include <string.h>

#include "lib/obs/metrics.h"
#include "lib/util/clock.h"
#include "scheduler/parking.h"
#include "service/monitor.h"

#define MAX_POLLED 500  /* jobs polled per heartbeat; the rest count as queued */
#define REPOLL_MS 30000 /* for a running job, which a takeover may have requeued */
#define LOOKUP_TIMEOUT_MS 2000

/* Indexes into the reply of gauges.lua. */
enum { STATES, QUEUED, OLDEST_MS, WORKERS, SESSIONS, WAITING, ORPHANED, GAUGE_COUNT };

struct backlog {
    struct scheduler *scheduler;
    bool is_polling;
    int64_t polled[MAX_POLLED]; /* ids of pending records */
    bool has_gauges;
    int64_t gauges[GAUGE_COUNT];

    rd_kafka_topic_partition_list_t *ends; /* owned by a pool thread while non-NULL */
    bool has_ends;
};

struct backlog *backlog_new(struct scheduler *scheduler)
{
    struct backlog *backlog = mem_alloc(sizeof *backlog);
    backlog->scheduler = scheduler;
    return backlog;
}

static int64_t parked_count(const struct backlog *backlog)
{
    return backlog->scheduler->parking ? parking_count(backlog->scheduler->parking) : 0;
}

static int64_t records_after(const struct partition *partition, int64_t offset)
{
    if (partition->state == PARTITION_ASSIGNED || partition->is_control)
        return 0;
    return MAX(partition->end - MAX(offset, 0), 0);
}

static int64_t lag_of(const struct partition *partition)
{
    return records_after(partition, offsets_prefix(&partition->offsets));
}

void backlog_describe(struct backlog *backlog, struct command *command)
{
    AUTO_BUF struct buf numbers = {0};
    int64_t lag = 0;
    bool is_behind = backlog->scheduler->is_paused || parked_count(backlog) ||
                     backlog->scheduler->admission.count;
    MAP_EACH (item, &backlog->scheduler->partitions) {
        const struct partition *partition = item.value;
        /* The last offset may be a transaction's marker, which is never read. */
        is_behind |= partition->state != PARTITION_READING ||
                     records_after(partition, partition->offsets.next) > 1;
        if (!partition->is_control)
            buf_printf(&numbers, "%s%s", numbers.len ? "," : "",
                       partition->route->tenant ? partition->name
                                                : strrchr(partition->name, ':') + 1);
        lag += lag_of(partition);
    }
    command_add_field(command, "partitions", buf_text(&numbers));
    command_add_int_field(command, "lag", lag);
    command_add_int_field(command, "paused", backlog->scheduler->is_paused);
    command_add_int_field(command, "behind", is_behind);
    command_add_int_field(command, "parked", parked_count(backlog));
    command_add_field(command, "parked_tenant",
                      parked_count(backlog) ? parking_latest_tenant(backlog->scheduler->parking)
                                            : "");
}

static void look_up_ends(void *arg)
{
    struct backlog *backlog = arg;
    backlog->has_ends =
        !rd_kafka_offsets_for_times(backlog->scheduler->admin, backlog->ends, LOOKUP_TIMEOUT_MS);
}

static void on_ends(void *arg)
{
    struct backlog *backlog = arg;
    MAP_EACH (item, &backlog->scheduler->partitions) {
        struct partition *partition = item.value;
        const rd_kafka_topic_partition_t *entry =
            rd_kafka_topic_partition_list_find(backlog->ends, partition->topic, partition->number);
        if (backlog->has_ends && entry && !entry->err)
            partition->end = entry->offset;
    }
    rd_kafka_topic_partition_list_destroy(STEAL(backlog->ends));
}

/* A consumer learns where a partition ends only when it fetches, which a paused one does not. */
static void start_end_lookup(struct backlog *backlog)
{
    backlog->ends = rd_kafka_topic_partition_list_new(0);
    MAP_EACH (item, &backlog->scheduler->partitions) {
        const struct partition *partition = item.value;
        rd_kafka_topic_partition_list_add(backlog->ends, partition->topic, partition->number)
            ->offset = RD_KAFKA_OFFSET_END;
    }
    pool_run(backlog->scheduler->daemon.pool, look_up_ends, on_ends, backlog);
}

static void on_gauges(void *arg, const redisReply *reply)
{
    struct backlog *backlog = arg;
    backlog->is_polling = false;
    backlog->has_gauges = reply_count(reply) == GAUGE_COUNT;
    for (size_t i = QUEUED; i < GAUGE_COUNT; i++)
        backlog->gauges[i] = reply_int(reply_at(reply, i));
    struct bytes states = reply_bytes(reply_at(reply, STATES));
    for (size_t i = 0; i < MIN(states.len, MAX_POLLED); i++) {
        struct pending_record *pending = pending_find(backlog->scheduler, backlog->polled[i]);
        if (pending)
            pending->seen_running_ms = states.data[i] == 'r' ? clock_ms() : 0;
    }
}

void backlog_measure(struct backlog *backlog)
{
    struct scheduler *scheduler = backlog->scheduler;
    if (backlog->scheduler->is_paused && !backlog->ends && scheduler->state == SCHEDULER_RUNNING)
        start_end_lookup(backlog);
    if (backlog->is_polling)
        return;

    struct command jobs = {0};
    int64_t now_us = clock_us();
    int64_t unpolled = parked_count(backlog);
    int64_t oldest_us = 0;
    MAP_EACH (item, &backlog->scheduler->partitions)
        unpolled += records_after(item.value, ((struct partition *)item.value)->offsets.next);
    MAP_EACH (item, &scheduler->pending) {
        const struct pending_record *pending = item.value;
        if (pending->answered || pending->rejection ||
            (pending->seen_running_ms && now_us / 1000 - pending->seen_running_ms < REPOLL_MS))
            continue;
        if (pending->admission != ADMISSION_DONE)
            oldest_us = MAX(oldest_us, now_us - pending->read_us);
        if (pending->admission != ADMISSION_DONE || jobs.count == MAX_POLLED) {
            unpolled += !pending->seen_running_ms;
            continue;
        }
        backlog->polled[jobs.count] = pending->id;
        command_addf(&jobs, "%s:%s", pending->envelope.tenant, pending->envelope.id);
    }
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_GAUGES);
    command_add_int(&command, unpolled);
    command_add_int(&command, oldest_us / 1000);
    command_append(&command, &jobs);
    buf_free(&jobs.words);
    backlog->is_polling = true;
    redis_send(scheduler->daemon.redis, &command, on_gauges, backlog);
}

static void write_fleet(const int64_t *gauges, struct buf *out)
{
    metric_gauge(out, "boxfleet_fleet_jobs_queued", (double)gauges[QUEUED],
                 "Jobs that have not started, with those that are still in Kafka.");
    metric_gauge(out, "boxfleet_fleet_oldest_queued_job_age_seconds",
                 (double)gauges[OLDEST_MS] / 1000, "How long the oldest queued job has waited.");
    metric_gauge(out, "boxfleet_fleet_workers", (double)gauges[WORKERS],
                 "Workers that hold a lease.");
    metric_gauge(out, "boxfleet_fleet_sessions", (double)gauges[SESSIONS],
                 "Sessions that Redis knows.");
    metric_gauge(out, "boxfleet_fleet_sessions_waiting", (double)gauges[WAITING],
                 "Sessions that have jobs and no worker.");
    metric_gauge(out, "boxfleet_fleet_sessions_orphaned", (double)gauges[ORPHANED],
                 "Sessions whose sandbox no worker has reached since their own went away.");
}

void backlog_write_metrics(struct backlog *backlog, struct buf *out)
{
    struct metric lag = metric_begin(out, "gauge", "boxfleet_consumer_lag",
                                     "Records from the first unanswered one to the last.");
    MAP_EACH (item, &backlog->scheduler->partitions) {
        const struct partition *partition = item.value;
        if (!partition->is_control)
            metric_sample(lag, (double)lag_of(partition), "topic=\"%s\",partition=\"%d\"",
                          partition->topic, partition->number);
    }
    metric_gauge(out, "boxfleet_consumer_paused", backlog->scheduler->is_paused,
                 "1 while the scheduler leaves new jobs in Kafka.");
    metric_gauge(out, "boxfleet_jobs_parked", (double)parked_count(backlog),
                 "Jobs that are left in Kafka because their tenant or session has its share.");
    metric_gauge(out, "boxfleet_jobs_pending", (double)map_count(&backlog->scheduler->pending),
                 "Jobs that this scheduler has read, and whose result Kafka does not have yet.");
    if (backlog->has_gauges && monitor_hears_redis(backlog->scheduler->daemon.monitor))
        write_fleet(backlog->gauges, out);
}

void backlog_free(struct backlog *backlog)
{
    if (backlog->ends)
        rd_kafka_topic_partition_list_destroy(backlog->ends);
    free(backlog);
}
