/* Kafka will not deliver a committed record again, so Redis may let its job expire. */
#include "scheduler/internal.h"

#define MAX_SMALL_OUTCOME 1024
#define DELIVERED_BATCH 500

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
    if (++scheduler->delivered.count == DELIVERED_BATCH)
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
