#include "scheduler/holds.h"

#define BATCH_RECORDS 500
#define MAX_BATCHES_IN_FLIGHT 200

struct holds {
    struct scheduler *scheduler;
    struct command batch;
    size_t batch_records;
    size_t batches_in_flight;
    struct watch *timer;
};

static void on_held(void *arg, const redisReply *reply)
{
    struct holds *holds = arg;
    holds->batches_in_flight--;
    if (reply)
        consumer_on_progress(holds->scheduler->consumer);
}

static void send_batch(void *arg)
{
    struct holds *holds = arg;
    if (!holds->batch_records)
        return;
    holds->batch_records = 0;
    holds->batches_in_flight++;
    redis_send(holds->scheduler->daemon.redis, &holds->batch, on_held, holds);
}

void holds_add(struct holds *holds, const struct incoming *incoming)
{
    const struct envelope *envelope = &incoming->job.envelope;
    if (!holds->batch_records) {
        holds->batch = redis_script(holds->scheduler->daemon.redis, SCRIPT_HOLD);
        watch_soon(holds->timer);
    }
    command_add_text(&holds->batch, incoming->partition->name);
    command_add_int(&holds->batch, incoming->message->offset);
    command_addf(&holds->batch, "%s:%s", envelope->tenant, envelope->id);
    if (++holds->batch_records == BATCH_RECORDS)
        send_batch(holds);
}

double holds_load(const struct holds *holds)
{
    return (double)holds->batches_in_flight / MAX_BATCHES_IN_FLIGHT;
}

struct holds *holds_new(struct scheduler *scheduler)
{
    struct holds *holds = mem_alloc(sizeof *holds);
    holds->scheduler = scheduler;
    holds->timer = watch_timer(scheduler->daemon.loop, send_batch, holds);
    return holds;
}

void holds_free(struct holds *holds)
{
    buf_free(&holds->batch.words);
    watch_free(holds->timer);
    free(holds);
}
