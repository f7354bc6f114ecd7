#include "scheduler/range_reader.h"

#include "lib/obs/log.h"

#define POLL_BATCH 256
#define MIN_STALL_MS 2000
#define MAX_STALL_MS 64000

struct range_reader {
    struct daemon *daemon;
    range_record_fn *on_record;
    loop_fn *on_stalled;
    void *arg;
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
            self->on_record(self->arg, message, kafka_oldest(self->kafka, message));
        }
        rd_kafka_message_destroy(message);
    }
    kafka_watch_trigger(self->watch);
}

static void on_stall_timer(void *arg)
{
    struct range_reader *self = arg;
    self->stall_ms = MIN(2 * self->stall_ms, MAX_STALL_MS);
    self->on_stalled(self->arg);
}

static bool connect_consumer(struct range_reader *self, struct error *err)
{
    const struct config *config = self->daemon->config;
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, config->group, err);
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

void range_reader_start(struct range_reader *self, const char *topic, int32_t partition,
                        int64_t offset)
{
    struct error err;
    watch_after(self->stall_timer, self->stall_ms);
    if (!self->kafka && !connect_consumer(self, &err)) {
        log_error("reading parked jobs: %s", err.message);
        return;
    }
    AUTO_PARTITIONS partition_list *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, topic, partition)->offset = offset;
    rd_kafka_assign(self->kafka, list);
    self->is_reading = true;
    kafka_watch_trigger(self->watch);
}

void range_reader_stop(struct range_reader *self)
{
    watch_stop(self->stall_timer);
    if (self->is_reading)
        rd_kafka_assign(self->kafka, NULL);
    self->is_reading = false;
}

struct range_reader *range_reader_new(struct daemon *daemon, range_record_fn *on_record,
                                      loop_fn *on_stalled, void *arg)
{
    struct range_reader *self = mem_alloc(sizeof *self);
    *self = (struct range_reader){.daemon = daemon,
                                  .on_record = on_record,
                                  .on_stalled = on_stalled,
                                  .arg = arg,
                                  .stall_ms = MIN_STALL_MS};
    self->stall_timer = watch_timer(daemon->loop, on_stall_timer, self);
    return self;
}

void range_reader_free(struct range_reader *self)
{
    kafka_watch_free(self->watch);
    kafka_destroy(self->kafka);
    watch_free(self->stall_timer);
    free(self);
}
