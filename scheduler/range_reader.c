#include "scheduler/range_reader.h"

#include "lib/obs/log.h"

#define POLL_BATCH 256
#define MIN_STALL_MS 2000
#define MAX_STALL_MS 64000

struct range_reader {
    struct daemon *daemon;
    bool builtin;
    struct range_reader_events events;
    rd_kafka_t *kafka; /* or NULL */
    struct kafka_watch *watch;
    bool is_reading;
    struct watch *stall_timer;
    int64_t stall_ms; /* doubles with each stall, so that a slow broker still gets to answer */
};

static void poll_records(void *arg)
{
    struct range_reader *self = arg;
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
    kafka_watch_trigger(self->watch);
}

static void on_stall_timer(void *arg)
{
    struct range_reader *self = arg;
    self->stall_ms = MIN(2 * self->stall_ms, MAX_STALL_MS);
    self->events.on_stalled(self->events.arg);
}

static bool connect_consumer(struct range_reader *self, struct error *err)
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
    self->watch = kafka_watch_new(self->daemon->loop, rd_kafka_queue_get_consumer(self->kafka),
                                  poll_records, self);
    return true;
}

void range_reader_start(struct range_reader *range_reader, const char *topic, int32_t partition,
                        int64_t offset)
{
    struct error err;
    watch_after(range_reader->stall_timer, range_reader->stall_ms);
    if (!range_reader->kafka && !connect_consumer(range_reader, &err)) {
        log_error("reading parked jobs: %s", err.message);
        return;
    }
    AUTO_PARTITIONS partition_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = offset;
    rd_kafka_assign(range_reader->kafka, list);
    range_reader->is_reading = true;
    kafka_watch_trigger(range_reader->watch);
}

void range_reader_stop(struct range_reader *range_reader)
{
    watch_stop(range_reader->stall_timer);
    if (range_reader->is_reading)
        rd_kafka_assign(range_reader->kafka, NULL);
    range_reader->is_reading = false;
}

struct range_reader *range_reader_new(struct daemon *daemon, bool builtin,
                                      struct range_reader_events events)
{
    struct range_reader *self = mem_alloc(sizeof *self);
    *self = (struct range_reader){
        .daemon = daemon, .builtin = builtin, .events = events, .stall_ms = MIN_STALL_MS};
    self->stall_timer = watch_timer(daemon->loop, on_stall_timer, self);
    return self;
}

void range_reader_free(struct range_reader *range_reader)
{
    kafka_watch_free(range_reader->watch);
    kafka_destroy(range_reader->kafka);
    watch_free(range_reader->stall_timer);
    free(range_reader);
}
