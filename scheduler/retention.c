/* Tells Redis how long to keep finished jobs, which it needs to deduplicate records. A job is
 * released once its offset is committed, since Kafka will not deliver that record again. */
#include "scheduler/internal.h"

#define MAX_SMALL_OUTCOME 1024
#define BATCH_RECORDS 500
#define MAX_BATCHES_IN_FLIGHT 200

struct release {
    struct scheduler *scheduler;
    struct command arguments;
};

static void send_release(struct release *release);

static void on_released(void *arg, const redisReply *reply)
{
    struct release *release = arg;
    if (!reply_failed(reply) && reply_int(reply) == 1) {
        send_release(release);
        return;
    }
    buf_free(&release->arguments.words);
    free(release);
}

static void send_release(struct release *release)
{
    struct daemon *daemon = &release->scheduler->daemon;
    struct command command = redis_script(daemon->redis, SCRIPT_RELEASE);
    command_append(&command, &release->arguments);
    redis_send(daemon->redis, &command, on_released, release);
}

static void start_release(struct scheduler *scheduler, const char *partition, int64_t offset,
                          const char *copy, bool is_rewind)
{
    struct release *release = mem_alloc(sizeof *release);
    release->scheduler = scheduler;
    command_add_text(&release->arguments, partition);
    command_add_int(&release->arguments, offset);
    command_add_int(&release->arguments, scheduler->daemon.config->remember_bytes);
    command_add_text(&release->arguments, scheduler->daemon.config->group);
    command_add_text(&release->arguments, copy);
    command_add_int(&release->arguments, is_rewind);
    send_release(release);
}

void retention_release(struct scheduler *scheduler, const rd_kafka_topic_partition_t *commit,
                       const char *copy)
{
    AUTO_FREE char *partition = mem_printf("%s:%d", commit->topic, commit->partition);
    start_release(scheduler, partition, commit->offset, copy, false);
}

void retention_rewind(struct scheduler *scheduler, const struct partition *partition)
{
    start_release(scheduler, partition->name, partition->offsets.next, "", true);
}

void retention_add_delivered(struct scheduler *scheduler, const struct pending_record *pending)
{
    if (pending->outcome_size <= MAX_SMALL_OUTCOME || !pending->envelope.id)
        return;
    command_addf(&scheduler->delivered.jobs, "%s:%s", pending->envelope.tenant,
                 pending->envelope.id);
    if (++scheduler->delivered.count == BATCH_RECORDS)
        retention_flush_delivered(scheduler);
}

void retention_flush_delivered(struct scheduler *scheduler)
{
    if (!scheduler->delivered.count)
        return;
    struct command command = redis_script(scheduler->daemon.redis, SCRIPT_DELIVERED);
    command_add_int(&command, scheduler->daemon.config->remember_bytes);
    command_append(&command, &scheduler->delivered.jobs);
    redis_send(scheduler->daemon.redis, &command, NULL, NULL);
    buf_free(&scheduler->delivered.jobs.words);
    scheduler->delivered.jobs = (struct command){0};
    scheduler->delivered.count = 0;
}

static void on_pinned(void *arg, const redisReply *reply)
{
    struct scheduler *scheduler = arg;
    scheduler->pins.batches_in_flight--;
    if (reply)
        consumer_on_progress(scheduler->consumer);
}

static void send_pins(void *arg)
{
    struct scheduler *scheduler = arg;
    if (!scheduler->pins.count)
        return;
    scheduler->pins.count = 0;
    scheduler->pins.batches_in_flight++;
    redis_send(scheduler->daemon.redis, &scheduler->pins.batch, on_pinned, scheduler);
}

/* A parked record may duplicate a finished job, which would run twice if it expired first. */
void retention_pin(struct scheduler *scheduler, const struct incoming *parked)
{
    struct command *batch = &scheduler->pins.batch;
    if (!scheduler->pins.count) {
        *batch = redis_script(scheduler->daemon.redis, SCRIPT_HOLD);
        watch_soon(scheduler->pins.timer);
    }
    command_add_text(batch, parked->partition->name);
    command_add_int(batch, parked->message->offset);
    command_addf(batch, "%s:%s", parked->job.envelope.tenant, parked->job.envelope.id);
    if (++scheduler->pins.count == BATCH_RECORDS)
        send_pins(scheduler);
}

double retention_load(const struct scheduler *scheduler)
{
    return (double)scheduler->pins.batches_in_flight / MAX_BATCHES_IN_FLIGHT;
}

void retention_start(struct scheduler *scheduler)
{
    scheduler->pins.timer = watch_timer(scheduler->daemon.loop, send_pins, scheduler);
}
