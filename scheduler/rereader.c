#include "scheduler/rereader.h"

#include "lib/obs/log.h"

#define POLL_BATCH 256
#define MIN_STALL_MS 2000
#define MAX_STALL_MS 64000

struct rereader {
    struct daemon *daemon;
    bool builtin;
    struct rereader_events events;
    rd_kafka_t *kafka; /* or NULL */
    struct kafka_bell *bell;
    bool is_reading;
    struct watch *stall_timer;
    int64_t stall_ms; /* doubles with each stall, so that a slow broker still gets to answer */
};

static void poll_records(void *arg)
{
    struct rereader *self = arg;
    for (int count = 0; count < POLL_BATCH; count++) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(self->kafka, 0);
        if (!message)
            return;
        if (message->err && message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            log_warning("reading parked jobs: %s", rd_kafka_message_errstr(message));
        } else if (self->is_reading) {
            self->stall_ms = MIN_STALL_MS;
            watch_after(self->stall_timer, self->stall_ms);
            self->events.on_record(self->events.arg, message, kafka_oldest(self->kafka, message));
        }
        rd_kafka_message_destroy(message);
    }
    kafka_bell_ring(self->bell);
}

static void on_stall_timer(void *arg)
{
    struct rereader *self = arg;
    self->stall_ms = MIN(2 * self->stall_ms, MAX_STALL_MS);
    self->events.on_stalled(self->events.arg);
}

static bool connect_consumer(struct rereader *self, struct error *err)
{
    const struct config *config = self->daemon->config;
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, config->group, self->builtin, err);
    if (!conf)
        return false;
    rd_kafka_conf_set(conf, "enable.partition.eof", "true", NULL, 0);
    rd_kafka_conf_set(conf, "auto.offset.reset", "earliest", NULL, 0);
    self->kafka = kafka_new(RD_KAFKA_CONSUMER, conf, err);
    if (!self->kafka)
        return false;
    rd_kafka_poll_set_consumer(self->kafka);
    self->bell = kafka_bell_new(self->daemon->loop, rd_kafka_queue_get_consumer(self->kafka),
                                poll_records, self);
    return true;
}

void rereader_start(struct rereader *rereader, const char *topic, int32_t partition, int64_t offset)
{
    struct error err;
    watch_after(rereader->stall_timer, rereader->stall_ms);
    if (!rereader->kafka && !connect_consumer(rereader, &err)) {
        log_error("reading parked jobs: %s", err.message);
        return;
    }
    AUTO_PARTITIONS partition_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = offset;
    rd_kafka_assign(rereader->kafka, list);
    rereader->is_reading = true;
    kafka_bell_ring(rereader->bell);
}

void rereader_stop(struct rereader *rereader)
{
    watch_stop(rereader->stall_timer);
    if (rereader->is_reading)
        rd_kafka_assign(rereader->kafka, NULL);
    rereader->is_reading = false;
}

struct rereader *rereader_new(struct daemon *daemon, bool builtin, struct rereader_events events)
{
    struct rereader *self = mem_alloc(sizeof *self);
    *self = (struct rereader){
        .daemon = daemon, .builtin = builtin, .events = events, .stall_ms = MIN_STALL_MS};
    self->stall_timer = watch_timer(daemon->loop, on_stall_timer, self);
    return self;
}

void rereader_free(struct rereader *rereader)
{
    kafka_bell_free(rereader->bell);
    kafka_destroy(rereader->kafka);
    watch_free(rereader->stall_timer);
    free(rereader);
}
