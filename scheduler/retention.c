/* Tells Redis how long to keep finished jobs, which it needs to deduplicate records. A job is
 * released once its offset is committed, since Kafka will not deliver that record again. */
#include "scheduler/internal.h"

#define MAX_SMALL_OUTCOME 1024
#define BATCH_RECORDS 500
#define MAX_BATCHES_IN_FLIGHT 200

/* A call of release.lua or rewind.lua, which is repeated until it has done the last batch. */
struct batches {
    struct redis *redis;
    struct script_call *call;
    struct release_reply release;
    struct rewind_reply rewind;
};

static void send_batch(struct batches *self);

static void on_batch(void *arg, const redisReply *reply)
{
    struct batches *self = arg;
    script_read(self->call, reply);
    if (self->release.has_more || self->rewind.has_more) {
        send_batch(self);
        return;
    }
    script_end(self->call);
    script_reply_free(&self->release);
    script_reply_free(&self->rewind);
    free(self);
}

static void send_batch(struct batches *self)
{
    struct command command = script_command(self->redis, self->call);
    redis_send(self->redis, &command, on_batch, self);
}

void retention_release(struct scheduler *scheduler, const rd_kafka_topic_partition_t *commit,
                       const char *copy)
{
    const struct config *config = scheduler->daemon.config;
    AUTO_FREE char *partition = mem_printf("%s:%d", commit->topic, commit->partition);
    struct release_args args = {.partition = partition,
                                .offset = commit->offset,
                                .remember_bytes = config->remember_bytes,
                                .group = config->group,
                                .commit_copy = copy};
    struct batches *self = mem_alloc(sizeof *self);
    self->redis = scheduler->daemon.redis;
    self->call = script_release_into(&args, &self->release);
    send_batch(self);
}

void retention_rewind(struct scheduler *scheduler, const struct partition *partition)
{
    struct rewind_args args = {.partition = partition->name, .offset = partition->offsets.next};
    struct batches *self = mem_alloc(sizeof *self);
    self->redis = scheduler->daemon.redis;
    self->call = script_rewind_into(&args, &self->rewind);
    send_batch(self);
}

void retention_add_delivered(struct scheduler *scheduler, const struct pending_record *pending)
{
    if (pending->outcome_size <= MAX_SMALL_OUTCOME || !pending->envelope.id)
        return;
    if (!scheduler->delivered)
        scheduler->delivered = json_object_new_array();
    js_push_str(scheduler->delivered, pending->entry.job);
    if (js_len(scheduler->delivered) == BATCH_RECORDS)
        retention_flush_delivered(scheduler);
}

void retention_flush_delivered(struct scheduler *scheduler)
{
    AUTO_JS json_object *jobs = STEAL(scheduler->delivered);
    struct delivered_args args = {.jobs = jobs,
                                  .remember_bytes = scheduler->daemon.config->remember_bytes};
    if (jobs)
        script_send(scheduler->daemon.redis, script_delivered(&args, NULL, NULL));
}

static void on_pinned(void *arg, const struct hold_reply *reply)
{
    struct scheduler *scheduler = arg;
    scheduler->pins.batches_in_flight--;
    if (reply->verdict != SCRIPT_ABANDONED)
        consumer_on_progress(scheduler->consumer);
}

static void clear_pins(struct scheduler *scheduler)
{
    for (; scheduler->pins.count; scheduler->pins.count--) {
        free((char *)scheduler->pins.batch[scheduler->pins.count - 1].partition);
        free((char *)scheduler->pins.batch[scheduler->pins.count - 1].job);
    }
}

static void send_pins(void *arg)
{
    struct scheduler *scheduler = arg;
    if (!scheduler->pins.count)
        return;
    struct hold_args args = {.records = {scheduler->pins.batch, scheduler->pins.count}};
    scheduler->pins.batches_in_flight++;
    script_send(scheduler->daemon.redis, script_hold(&args, on_pinned, scheduler));
    clear_pins(scheduler);
}

/* A parked record may duplicate a finished job, which would run twice if it expired first. */
void retention_pin(struct scheduler *scheduler, const struct incoming *parked)
{
    if (!scheduler->pins.count)
        watch_soon(scheduler->pins.timer);
    scheduler->pins.batch[scheduler->pins.count++] = (struct hold_record){
        .partition = mem_strdup(parked->partition->name),
        .offset = parked->message->offset,
        .job = mem_printf("%s:%s", parked->job.envelope.tenant, parked->job.envelope.id)};
    if (scheduler->pins.count == BATCH_RECORDS)
        send_pins(scheduler);
}

double retention_load(const struct scheduler *scheduler)
{
    return (double)scheduler->pins.batches_in_flight / MAX_BATCHES_IN_FLIGHT;
}

void retention_start(struct scheduler *scheduler)
{
    scheduler->pins.timer = watch_timer(scheduler->daemon.loop, send_pins, scheduler);
    scheduler->pins.batch = mem_alloc(BATCH_RECORDS * sizeof *scheduler->pins.batch);
}

void retention_stop(struct scheduler *scheduler)
{
    watch_free(scheduler->pins.timer);
    clear_pins(scheduler);
    free(scheduler->pins.batch);
    json_object_put(scheduler->delivered);
}
