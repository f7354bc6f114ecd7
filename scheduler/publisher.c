#include "scheduler/publisher.h"

#include <string.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/map.h"
#include "proto/result.h"

#define REFRESH_MS 3000
#define LEAST_RECORD 512

struct parcel {
    TAILQ_ENTRY(parcel) link;
    struct lane *lane;
    int64_t number; /* the order in which it was handed in */
    enum record_kind kind;
    char *key;
    char *traceparent;
    char *reason;
    struct buf value;
    int64_t ticket;
    int64_t seq;

    /* Kafka refuses a whole batch for one large record. Sent alone, a record can blame only itself.
     */
    bool alone;
    bool refreshed; /* its topic has been looked up again */
    bool is_dead;
};

/* The records of one topic. It exists while there are any. */
struct lane {
    struct publisher *publisher;
    char *topic;
    TAILQ_HEAD(parcels, parcel) held;
    size_t in_flight;
    bool one_at_a_time;
    bool refreshing;
};

struct publisher {
    struct daemon *daemon;
    rd_kafka_t *kafka;
    struct kafka_bell *bell;
    struct watch *pump;
    struct map lanes;
    size_t bytes;
    int64_t count;
    published_fn *fn;
    void *arg;
};

static size_t weight(const struct parcel *parcel)
{
    return parcel->value.len + sizeof *parcel;
}

static void parcel_free(struct publisher *publisher, struct parcel *parcel)
{
    publisher->bytes -= weight(parcel);
    free(parcel->key);
    free(parcel->traceparent);
    free(parcel->reason);
    buf_free(&parcel->value);
    free(parcel);
}

static void finish(struct publisher *publisher, struct parcel *parcel)
{
    struct parcel done = *parcel;
    parcel_free(publisher, parcel);
    if (publisher->fn)
        publisher->fn(publisher->arg, done.kind, done.ticket, done.seq);
}

static void hold(struct publisher *publisher, const char *topic, struct parcel *parcel)
{
    struct lane *lane = map_get(&publisher->lanes, topic);
    if (!lane) {
        lane = mem_alloc(sizeof *lane);
        lane->publisher = publisher;
        lane->topic = mem_strdup(topic);
        TAILQ_INIT(&lane->held);
        map_put(&publisher->lanes, lane->topic, lane);
    }
    parcel->lane = lane;
    struct parcel *before = TAILQ_LAST(&lane->held, parcels);
    while (before && before->number > parcel->number)
        before = TAILQ_PREV(before, parcels, link);
    if (before)
        TAILQ_INSERT_AFTER(&lane->held, before, parcel, link);
    else
        TAILQ_INSERT_HEAD(&lane->held, parcel, link);
    watch_soon(publisher->pump);
}

static bool shrink(struct publisher *publisher, struct parcel *parcel, size_t limit)
{
    size_t before = parcel->value.len;
    if (limit < LEAST_RECORD)
        return false;
    if (parcel->kind == RECORD_RESULT) {
        AUTO_JS json_object *result = js_parse(buf_bytes(&parcel->value));
        if (!result || !result_fit(result, limit))
            return false;
        buf_truncate(&parcel->value, 0);
        buf_add_text(&parcel->value, js_text(result).data);
    } else if (parcel->is_dead) {
        buf_truncate(&parcel->value, limit);
    }
    publisher->bytes -= before - parcel->value.len;
    return parcel->value.len < before;
}

/* A producer remembers for minutes that a topic is missing, even if a client has made it since. */
static void refresh(void *arg)
{
    struct lane *lane = arg;
    const struct rd_kafka_metadata *metadata;
    if (!kafka_describe(lane->publisher->kafka, lane->topic, REFRESH_MS, &metadata))
        rd_kafka_metadata_destroy(metadata);
}

static void on_refreshed(void *arg)
{
    struct lane *lane = arg;
    lane->refreshing = false;
    watch_soon(lane->publisher->pump);
}

static void on_failure(struct publisher *publisher, struct parcel *parcel,
                       rd_kafka_resp_err_t failure)
{
    struct lane *lane = parcel->lane;
    bool too_large = failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                     failure == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    if (too_large && (!parcel->alone || shrink(publisher, parcel, parcel->value.len * 2 / 3))) {
        parcel->alone = true;
        hold(publisher, lane->topic, parcel);
    } else if (!too_large && !parcel->refreshed) {
        parcel->refreshed = true;
        if (!lane->refreshing)
            pool_run(publisher->daemon->pool, refresh, on_refreshed, lane);
        lane->refreshing = true;
        hold(publisher, lane->topic, parcel);
    } else if (!parcel->is_dead) {
        parcel->reason = mem_printf("the topic %s did not take this record: %s", lane->topic,
                                    rd_kafka_err2str(failure));
        if (parcel->kind == RECORD_RESULT)
            log_warning("%s. It goes to %s", parcel->reason, publisher->daemon->config->dead_topic);
        parcel->is_dead = true;
        parcel->alone = parcel->refreshed = false;
        hold(publisher, publisher->daemon->config->dead_topic, parcel);
    } else {
        log_error("the topic %s did not take a dead letter (%s), so it is dropped: %s", lane->topic,
                  rd_kafka_err2str(failure), parcel->reason);
        finish(publisher, parcel);
    }
}

static bool is_broken(struct publisher *publisher)
{
    char why[8];
    return !publisher->fn || rd_kafka_fatal_error(publisher->kafka, why, sizeof why);
}

/* A record that a broken producer fails is not finished: its job is read again after the restart.
 */
static void on_fate(struct publisher *publisher, struct parcel *parcel, rd_kafka_resp_err_t failure)
{
    if (!failure)
        finish(publisher, parcel);
    else if (is_broken(publisher))
        parcel_free(publisher, parcel);
    else
        on_failure(publisher, parcel, failure);
}

static void produce(struct publisher *publisher, struct parcel *parcel)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(2);
    if (parcel->traceparent)
        rd_kafka_header_add(headers, "traceparent", -1, parcel->traceparent, -1);
    if (parcel->reason)
        rd_kafka_header_add(headers, "reason", -1, parcel->reason,
                            (ssize_t)strnlen(parcel->reason, 700));
    rd_kafka_resp_err_t failure =
        rd_kafka_producev(publisher->kafka, RD_KAFKA_V_TOPIC(parcel->lane->topic),
                          RD_KAFKA_V_KEY(parcel->key, parcel->key ? strlen(parcel->key) : 0),
                          RD_KAFKA_V_VALUE(parcel->value.data, parcel->value.len),
                          RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_OPAQUE(parcel), RD_KAFKA_V_END);
    if (failure) {
        rd_kafka_headers_destroy(headers);
        on_fate(publisher, parcel, failure);
        return;
    }
    parcel->lane->in_flight++;
    parcel->lane->one_at_a_time = parcel->alone;
}

static void lane_free(struct publisher *publisher, struct lane *lane)
{
    map_remove(&publisher->lanes, lane->topic);
    free(lane->topic);
    free(lane);
}

static void pump_lane(struct publisher *publisher, struct lane *lane)
{
    for (struct parcel *parcel; !lane->refreshing && (parcel = TAILQ_FIRST(&lane->held));) {
        if (lane->in_flight && (parcel->alone || lane->one_at_a_time))
            return;
        TAILQ_REMOVE(&lane->held, parcel, link);
        produce(publisher, parcel);
    }
    if (!lane->in_flight && !lane->refreshing)
        lane_free(publisher, lane);
}

static void on_pump(void *arg)
{
    /* From a copy, because pumping one lane can add another. */
    struct publisher *publisher = arg;
    AUTO_FREE struct lane **lanes = mem_alloc(map_count(&publisher->lanes) * sizeof(void *));
    size_t count = 0;
    MAP_EACH (item, &publisher->lanes)
        lanes[count++] = item.value;
    for (size_t i = 0; i < count; i++)
        pump_lane(publisher, lanes[i]);
}

static void on_delivery(rd_kafka_t *kafka, const rd_kafka_message_t *message, void *arg)
{
    (void)kafka;
    struct publisher *publisher = arg;
    struct parcel *parcel = message->_private;
    parcel->lane->in_flight--;
    on_fate(publisher, parcel, message->err);
    watch_soon(publisher->pump);
}

static void on_bell(void *arg)
{
    struct publisher *publisher = arg;
    rd_kafka_poll(publisher->kafka, 0);
}

struct publisher *publisher_new(struct daemon *daemon, published_fn *fn, void *arg,
                                struct error *err)
{
    rd_kafka_conf_t *conf =
        kafka_producer_conf(daemon->config, daemon->config->max_result_bytes, err);
    if (!conf)
        return NULL;
    AUTO_FREE struct publisher *publisher = mem_alloc(sizeof *publisher);
    rd_kafka_conf_set_opaque(conf, publisher);
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_t *kafka = kafka_new(RD_KAFKA_PRODUCER, conf, err);
    if (!kafka)
        return NULL;
    *publisher = (struct publisher){.daemon = daemon, .kafka = kafka, .fn = fn, .arg = arg};
    publisher->bell =
        kafka_bell_new(daemon->loop, rd_kafka_queue_get_main(kafka), on_bell, publisher);
    publisher->pump = watch_timer(daemon->loop, on_pump, publisher);
    return STEAL(publisher);
}

rd_kafka_t *publisher_kafka(const struct publisher *publisher)
{
    return publisher->kafka;
}

void publisher_send(struct publisher *publisher, struct record *record)
{
    struct parcel *parcel = mem_alloc(sizeof *parcel);
    *parcel = (struct parcel){
        .number = ++publisher->count,
        .kind = record->kind,
        .key = mem_strdup(record->key),
        .traceparent = mem_strdup(record->traceparent),
        .reason = mem_strdup(record->reason),
        .value = record->value,
        .ticket = record->ticket,
        .seq = record->seq,
        .is_dead = record->kind == RECORD_DEAD,
    };
    record->value = (struct buf){0};
    publisher->bytes += weight(parcel);
    size_t limit = (size_t)publisher->daemon->config->max_result_bytes;
    if (parcel->value.len > limit)
        shrink(publisher, parcel, limit);
    hold(publisher, record->topic, parcel);
}

size_t publisher_bytes(const struct publisher *publisher)
{
    return publisher->bytes;
}

void publisher_free(struct publisher *publisher)
{
    if (!publisher)
        return;
    publisher->fn = NULL;
    rd_kafka_purge(publisher->kafka, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
    rd_kafka_flush(publisher->kafka, 1000);
    kafka_bell_free(publisher->bell);
    rd_kafka_destroy(publisher->kafka);
    MAP_EACH (item, &publisher->lanes) {
        struct lane *lane = item.value;
        for (struct parcel *parcel = TAILQ_FIRST(&lane->held), *next; parcel; parcel = next) {
            next = TAILQ_NEXT(parcel, link);
            parcel_free(publisher, parcel);
        }
        lane_free(publisher, lane);
    }
    map_free(&publisher->lanes);
    watch_free(publisher->pump);
    free(publisher);
}
