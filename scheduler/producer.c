#include "scheduler/producer.h"

#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/fault.h"
#include "lib/util/map.h"

#define REFRESH_MS 3000
#define MAX_REASON 700
#define MAX_UNCHECKED_TOPICS 64
#define MAX_STALE_TOPICS 256
#define STALE_MS (SWITCHED_OFF("topic_age") ? 0 : 120000)

struct used_topic {
    int64_t used_ms;
    char name[];
};

struct refresh {
    struct producer *producer;
    rd_kafka_t *kafka;
    char *topic;
    loop_fn *done;
    void *arg;
};

struct producer {
    struct daemon *daemon;
    delivery_fn *fn;
    void *arg;
    rd_kafka_t *kafka;
    struct kafka_watch *watch;
    size_t in_flight;
    struct map topics;
    struct map refreshes; /* by topic */
};

static void on_delivery(rd_kafka_t *kafka, const rd_kafka_message_t *message, void *arg)
{
    (void)kafka;
    struct producer *producer = arg;
    producer->in_flight--;
    producer->fn(producer->arg, message->_private, message->err);
}

static void on_events(void *arg)
{
    struct producer *producer = arg;
    rd_kafka_poll(producer->kafka, 0);
}

/* Leaves the producer as it was if it fails. */
static bool open_client(struct producer *producer, struct error *err)
{
    const struct config *config = producer->daemon->config;
    rd_kafka_conf_t *conf = kafka_producer_conf(config, config->max_result_bytes, err);
    if (!conf)
        return false;
    rd_kafka_conf_set_opaque(conf, producer);
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_t *kafka = kafka_new(RD_KAFKA_PRODUCER, conf, err);
    if (!kafka)
        return false;
    kafka_watch_free(producer->watch);
    producer->kafka = kafka;
    producer->watch = kafka_watch_new(producer->daemon->loop, rd_kafka_queue_get_main(kafka),
                                      on_events, producer);
    return true;
}

struct producer *producer_new(struct daemon *daemon, delivery_fn *fn, void *arg, struct error *err)
{
    AUTO_FREE struct producer *producer = mem_alloc(sizeof *producer);
    *producer = (struct producer){.daemon = daemon, .fn = fn, .arg = arg};
    return open_client(producer, err) ? STEAL(producer) : NULL;
}

static void mark_used(struct producer *producer, const char *name)
{
    struct used_topic *topic = map_get(&producer->topics, name);
    if (!topic) {
        size_t size = strlen(name) + 1;
        topic = mem_alloc(sizeof *topic + size);
        memcpy(topic->name, name, size);
        map_put(&producer->topics, topic->name, topic);
    }
    topic->used_ms = clock_ms();
}

rd_kafka_resp_err_t producer_send(struct producer *producer, const struct outgoing *record,
                                  void *token)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(2);
    if (record->traceparent)
        rd_kafka_header_add(headers, "traceparent", -1, record->traceparent, -1);
    if (record->reason)
        rd_kafka_header_add(headers, "reason", -1, record->reason,
                            (ssize_t)strnlen(record->reason, MAX_REASON));
    mark_used(producer, record->topic);
    rd_kafka_resp_err_t failure =
        rd_kafka_producev(producer->kafka, RD_KAFKA_V_TOPIC(record->topic),
                          RD_KAFKA_V_KEY(record->key, record->key ? strlen(record->key) : 0),
                          RD_KAFKA_V_VALUE((char *)record->value.data, record->value.len),
                          RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_OPAQUE(token), RD_KAFKA_V_END);
    if (failure)
        rd_kafka_headers_destroy(headers);
    else
        producer->in_flight++;
    return failure;
}

bool producer_may_use(const struct producer *producer, const char *topic)
{
    return map_count(&producer->topics) < MAX_UNCHECKED_TOPICS || map_get(&producer->topics, topic);
}

static void run_refresh(void *arg)
{
    struct refresh *refresh = arg;
    const struct rd_kafka_metadata *metadata;
    if (!kafka_describe(refresh->kafka, refresh->topic, REFRESH_MS, &metadata))
        rd_kafka_metadata_destroy(metadata);
}

static void refresh_free(struct refresh *refresh)
{
    map_remove(&refresh->producer->refreshes, refresh->topic);
    free(refresh->topic);
    free(refresh);
}

static void on_refreshed(void *arg)
{
    struct refresh finished = *(struct refresh *)arg;
    refresh_free(arg);
    finished.done(finished.arg);
}

void producer_refresh(struct producer *producer, const char *topic, loop_fn *done, void *arg)
{
    struct refresh *refresh = mem_alloc(sizeof *refresh);
    *refresh = (struct refresh){.producer = producer,
                                .kafka = producer->kafka,
                                .topic = mem_strdup(topic),
                                .done = done,
                                .arg = arg};
    map_put(&producer->refreshes, refresh->topic, refresh);
    pool_run(producer->daemon->pool, run_refresh, on_refreshed, refresh);
}

static void forget_topics(struct producer *producer)
{
    MAP_EACH (item, &producer->topics)
        free(item.value);
    map_free(&producer->topics);
}

static void destroy_client(void *kafka)
{
    rd_kafka_destroy(kafka);
}

static void on_destroyed(void *kafka)
{
    (void)kafka;
}

void producer_replace_if_stale(struct producer *producer)
{
    if (producer->in_flight || map_count(&producer->refreshes) ||
        map_count(&producer->topics) < MAX_STALE_TOPICS)
        return;
    size_t stale = 0;
    int64_t now_ms = clock_ms();
    MAP_EACH (item, &producer->topics) {
        const struct used_topic *topic = item.value;
        stale += now_ms - topic->used_ms > STALE_MS;
    }
    rd_kafka_t *old = producer->kafka;
    struct error err;
    if (stale < MAX_STALE_TOPICS || !open_client(producer, &err))
        return;
    log_info("replaced the producer, which knew %zu topics that are no longer in use", stale);
    forget_topics(producer);
    pool_run(producer->daemon->pool, destroy_client, on_destroyed, old);
}

bool producer_check(const struct producer *producer, struct error *err)
{
    char why[512];
    return !rd_kafka_fatal_error(producer->kafka, why, sizeof why) ||
           error_set(err, ERROR_SYSTEM, "the Kafka producer has failed for good: %s", why);
}

void producer_free(struct producer *producer)
{
    rd_kafka_purge(producer->kafka, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
    rd_kafka_flush(producer->kafka, 1000);
    kafka_watch_free(producer->watch);
    kafka_destroy(producer->kafka);
    MAP_EACH (item, &producer->refreshes)
        refresh_free(item.value);
    map_free(&producer->refreshes);
    forget_topics(producer);
    free(producer);
}
