#include "scheduler/publisher.h"

#include <sys/queue.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/map.h"
#include "lib/util/text.h"
#include "proto/result.h"
#include "scheduler/producer.h"
#include "scheduler/topic_lookup.h"
#include "service/monitor.h"

#define MAX_BYTES (32 * MIB)
#define MIN_RECORD 512
#define MIN_TOPIC_LIMIT (4 * KIB) /* a topic that refuses less is set up wrongly */
#define MIN_BACKOFF_MS 100
#define MAX_BACKOFF_MS 2000
#define STUCK_MS 10000

/* How long a client's topic may be missing, as brokers learn of a new one only after a moment; and
 * how long it may refuse records. Neither is waited out while the publisher is half full. */
#define MISSING_GRACE_MS 3000
#define REFUSAL_GRACE_MS 30000

struct message {
    TAILQ_ENTRY(message) link;
    struct topic_queue *queue;
    int64_t number; /* the order in which it was handed in */
    struct receipt receipt;
    char *key;
    char *traceparent;
    char *reason;
    struct buf value;
    int64_t refused_ms; /* when its topic first refused it, or 0 */

    /* Kafka refuses a whole batch for one large record, so only a record that was sent alone is
     * known to be too large. */
    bool alone;
};

/* The records for one topic. It exists while there are any. */
struct topic_queue {
    struct publisher *publisher;
    char *topic;
    TAILQ_HEAD(messages, message) unsent;
    size_t in_flight;
    bool one_at_a_time;
    bool is_waiting; /* for a lookup or a refresh */
    bool is_known;   /* a lookup has found the topic */
    int64_t progress_ms;
    int64_t retry_at_ms;
    int64_t backoff_ms;
    rd_kafka_resp_err_t refusal; /* the latest, until the topic takes a record */
};

struct publisher {
    struct daemon *daemon;
    struct incidents *incidents;
    struct producer *producer;
    struct watch *pump;
    struct watch *retry_timer;
    struct map queues;
    struct topic_lookup *lookup; /* or NULL */
    int64_t bytes;
    int64_t count;
    published_fn *fn; /* NULL while it is being freed */
    void *arg;
};

static int64_t weight(const struct message *message)
{
    return (int64_t)(message->value.len + sizeof *message);
}

static void message_free(struct publisher *publisher, struct message *message)
{
    publisher->bytes -= weight(message);
    free(message->key);
    free(message->traceparent);
    free(message->reason);
    buf_free(&message->value);
    free(message);
}

static void finish(struct publisher *publisher, struct message *message)
{
    struct receipt receipt = message->receipt;
    message_free(publisher, message);
    if (publisher->fn)
        publisher->fn(publisher->arg, &receipt);
}

static void enqueue(struct publisher *publisher, const char *topic, struct message *message)
{
    struct topic_queue *queue = map_get(&publisher->queues, topic);
    if (!queue) {
        queue = mem_alloc(sizeof *queue);
        queue->publisher = publisher;
        queue->topic = mem_strdup(topic);
        queue->progress_ms = clock_ms();
        TAILQ_INIT(&queue->unsent);
        map_put(&publisher->queues, queue->topic, queue);
    }
    message->queue = queue;
    struct message *before = TAILQ_LAST(&queue->unsent, messages);
    while (before && before->number > message->number)
        before = TAILQ_PREV(before, messages, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->unsent, before, message, link);
    else
        TAILQ_INSERT_HEAD(&queue->unsent, message, link);
    watch_soon(publisher->pump);
}

static bool is_dead_letter(const struct message *message)
{
    return message->receipt.kind == RECORD_DEAD || message->receipt.went_to_dead_topic;
}

static bool is_fleet_topic(const struct topic_queue *queue)
{
    const struct config *config = queue->publisher->daemon->config;
    return text_equal(queue->topic, config->results_topic) ||
           text_equal(queue->topic, config->dead_topic);
}

static bool shrink(struct publisher *publisher, struct message *message, size_t limit)
{
    size_t before = message->value.len;
    if (limit < MIN_RECORD)
        return false;
    if (message->receipt.kind == RECORD_RESULT) {
        AUTO_JS json_object *result = js_parse(buf_bytes(&message->value));
        if (result && result_fit(result, limit)) {
            buf_truncate(&message->value, 0);
            buf_add_text(&message->value, js_text(result).data);
        }
    }
    if (is_dead_letter(message) && message->value.len > limit)
        buf_truncate(&message->value, limit);
    publisher->bytes += (int64_t)message->value.len - (int64_t)before;
    return message->value.len < before;
}

static void send_to_dead_topic(struct publisher *publisher, struct message *message,
                               rd_kafka_resp_err_t failure)
{
    const char *dead_topic = publisher->daemon->config->dead_topic;
    message->reason = mem_printf("the topic %s did not take this record: %s", message->queue->topic,
                                 rd_kafka_err2str(failure));
    if (message->receipt.kind == RECORD_RESULT)
        log_warning("%s. It goes to %s", message->reason, dead_topic);
    incidents_add(publisher->incidents, INCIDENT_UNDELIVERED,
                  "The topic %s did not take a record (%s): `boxfleet dead list` shows it.",
                  message->queue->topic, rd_kafka_err2str(failure));
    message->receipt.went_to_dead_topic = true;
    message->alone = false;
    message->refused_ms = 0;
    enqueue(publisher, dead_topic, message);
}

static void back_off(struct topic_queue *queue)
{
    queue->retry_at_ms = clock_ms() + queue->backoff_ms;
    queue->backoff_ms = MIN(MAX(2 * queue->backoff_ms, MIN_BACKOFF_MS), MAX_BACKOFF_MS);
}

static bool grace_expired(const struct publisher *publisher, int64_t since_ms, int64_t grace_ms)
{
    return clock_ms() - since_ms >= grace_ms || publisher->bytes > MAX_BYTES / 2;
}

static void on_refreshed(void *arg)
{
    struct topic_queue *queue = arg;
    queue->is_waiting = false;
    back_off(queue);
    watch_soon(queue->publisher->pump);
}

static void retry(struct publisher *publisher, struct message *message, rd_kafka_resp_err_t failure)
{
    struct topic_queue *queue = message->queue;
    if (!queue->refusal && is_fleet_topic(queue))
        log_error("the topic %s refuses records (%s): retrying", queue->topic,
                  rd_kafka_err2str(failure));
    queue->refusal = failure;
    if (!message->refused_ms)
        message->refused_ms = clock_ms();
    if (!queue->is_waiting)
        producer_refresh(publisher->producer, queue->topic, on_refreshed, queue);
    queue->is_waiting = true;
    enqueue(publisher, queue->topic, message);
}

static void on_failure(struct publisher *publisher, struct message *message,
                       rd_kafka_resp_err_t failure)
{
    bool over_limit = failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                      failure == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    bool limit_is_too_low =
        is_fleet_topic(message->queue) && message->alone && message->value.len <= MIN_TOPIC_LIMIT;
    bool too_large = over_limit && !limit_is_too_low;
    /* librdkafka has waited out the grace for a missing topic before it reports one. */
    int64_t grace_ms = kafka_is_unusable_topic(failure) ? 0 : REFUSAL_GRACE_MS;
    bool is_expired = !is_fleet_topic(message->queue) && message->refused_ms &&
                      grace_expired(publisher, message->refused_ms, grace_ms);

    if (too_large && (!message->alone || shrink(publisher, message, message->value.len * 2 / 3))) {
        message->alone = true;
        enqueue(publisher, message->queue->topic, message);
    } else if ((too_large || is_expired) && !is_dead_letter(message)) {
        send_to_dead_topic(publisher, message, failure);
    } else {
        retry(publisher, message, failure);
    }
}

/* A record that a broken producer fails is not finished: its job is read again after the restart.
 */
static void on_result(struct publisher *publisher, struct message *message,
                      rd_kafka_resp_err_t failure)
{
    struct topic_queue *queue = message->queue;
    struct error ignored;
    if (!failure) {
        queue->refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
        queue->backoff_ms = 0;
        queue->progress_ms = clock_ms();
        finish(publisher, message);
    } else if (!publisher->fn || !producer_check(publisher->producer, &ignored)) {
        message_free(publisher, message);
    } else {
        on_failure(publisher, message, failure);
    }
}

static void on_delivery(void *arg, void *token, rd_kafka_resp_err_t failure)
{
    struct publisher *publisher = arg;
    struct message *message = token;
    message->queue->in_flight--;
    on_result(publisher, message, failure);
    watch_soon(publisher->pump);
}

static void produce(struct publisher *publisher, struct message *message)
{
    struct topic_queue *queue = message->queue;
    struct outgoing record = {.topic = queue->topic,
                              .key = message->key,
                              .traceparent = message->traceparent,
                              .reason = message->reason,
                              .value = {message->value.data, message->value.len}};
    rd_kafka_resp_err_t failure = producer_send(publisher->producer, &record, message);
    if (failure) {
        on_result(publisher, message, failure);
        return;
    }
    queue->in_flight++;
    queue->one_at_a_time = message->alone;
}

static void queue_free(struct publisher *publisher, struct topic_queue *queue)
{
    map_remove(&publisher->queues, queue->topic);
    free(queue->topic);
    free(queue);
}

static void pump_queue(struct publisher *publisher, struct topic_queue *queue)
{
    for (struct message *message; !queue->is_waiting && (message = TAILQ_FIRST(&queue->unsent));) {
        if (queue->in_flight && (message->alone || queue->one_at_a_time))
            return;
        TAILQ_REMOVE(&queue->unsent, message, link);
        produce(publisher, message);
    }
    if (!queue->in_flight && !queue->is_waiting)
        queue_free(publisher, queue);
}

static void on_missing(struct publisher *publisher, struct topic_queue *queue)
{
    if (!grace_expired(publisher, queue->progress_ms, MISSING_GRACE_MS)) {
        queue->retry_at_ms = clock_ms() + MISSING_GRACE_MS / 3;
        return;
    }
    for (struct message *message; (message = TAILQ_FIRST(&queue->unsent));) {
        TAILQ_REMOVE(&queue->unsent, message, link);
        send_to_dead_topic(publisher, message, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    queue_free(publisher, queue);
}

static void on_looked_up(void *arg, const json_object *exists)
{
    struct publisher *publisher = arg;
    const json_object *names = topic_lookup_names(publisher->lookup);
    for (size_t i = 0; i < js_len(names); i++) {
        struct topic_queue *queue = map_get(&publisher->queues, js_str_at(names, i));
        queue->is_waiting = false;
        queue->is_known = js_bool(exists, queue->topic);
        if (!exists)
            back_off(queue);
        else if (!queue->is_known)
            on_missing(publisher, queue);
    }
    topic_lookup_free(STEAL(publisher->lookup));
    watch_soon(publisher->pump);
}

static bool needs_lookup(const struct publisher *publisher, const struct topic_queue *queue)
{
    return !queue->is_known && !producer_may_use(publisher->producer, queue->topic) &&
           !is_fleet_topic(queue) && !TAILQ_EMPTY(&queue->unsent);
}

static void on_pump(void *arg)
{
    /* From a copy, because pumping one queue can add another. */
    struct publisher *publisher = arg;
    AUTO_FREE struct topic_queue **queues =
        mem_alloc(map_count(&publisher->queues) * sizeof(void *));
    size_t count = 0;
    MAP_EACH (item, &publisher->queues)
        queues[count++] = item.value;

    AUTO_JS json_object *names = NULL;
    int64_t now_ms = clock_ms();
    int64_t next_ms = INT64_MAX;
    /* The newest first, so that a new client's topic does not wait behind many missing ones. */
    while (count--) {
        struct topic_queue *queue = queues[count];
        if (queue->is_waiting)
            continue;
        if (queue->retry_at_ms > now_ms) {
            next_ms = MIN(next_ms, queue->retry_at_ms);
        } else if (!needs_lookup(publisher, queue)) {
            pump_queue(publisher, queue);
        } else if (!publisher->lookup && js_len(names) < TOPIC_LOOKUP_MAX) {
            names = names ? names : json_object_new_array();
            js_push_str(names, queue->topic);
            queue->is_waiting = true;
        }
    }
    if (names)
        publisher->lookup =
            topic_lookup_start(publisher->daemon, STEAL(names), on_looked_up, publisher);
    if (next_ms != INT64_MAX)
        watch_after(publisher->retry_timer, next_ms - now_ms);
}

struct publisher *publisher_new(struct daemon *daemon, struct incidents *incidents,
                                published_fn *fn, void *arg, struct error *err)
{
    AUTO_FREE struct publisher *publisher = mem_alloc(sizeof *publisher);
    *publisher = (struct publisher){.daemon = daemon, .incidents = incidents, .fn = fn, .arg = arg};
    publisher->producer = producer_new(daemon, on_delivery, publisher, err);
    if (!publisher->producer)
        return NULL;
    publisher->pump = watch_timer(daemon->loop, on_pump, publisher);
    publisher->retry_timer = watch_timer(daemon->loop, on_pump, publisher);
    return STEAL(publisher);
}

void publisher_send(struct publisher *publisher, struct record *record)
{
    struct message *message = mem_alloc(sizeof *message);
    *message = (struct message){
        .number = ++publisher->count,
        .receipt = {.kind = record->kind, .pending_id = record->pending_id, .seq = record->seq},
        .key = mem_strdup(record->key),
        .traceparent = mem_strdup(record->traceparent),
        .reason = mem_strdup(record->reason),
        .value = record->value,
    };
    record->value = (struct buf){0};
    publisher->bytes += weight(message);
    size_t limit = (size_t)publisher->daemon->config->max_result_bytes;
    if (message->value.len > limit)
        shrink(publisher, message, limit);
    enqueue(publisher, record->topic, message);
}

void publisher_reserve(struct publisher *publisher, int64_t bytes)
{
    publisher->bytes += bytes;
}

bool publisher_is_full(const struct publisher *publisher)
{
    return publisher->bytes > MAX_BYTES;
}

bool publisher_is_empty(const struct publisher *publisher)
{
    return !publisher->bytes;
}

/* librdkafka retries some errors by itself without reporting them, such as too few replicas. */
static char *describe_stuck(const struct publisher *publisher)
{
    int64_t now_ms = clock_ms();
    MAP_EACH (item, &publisher->queues) {
        const struct topic_queue *queue = item.value;
        bool is_stuck = now_ms - queue->progress_ms > STUCK_MS;
        if (queue->refusal && (is_stuck || is_fleet_topic(queue)))
            return mem_printf("the topic %s refuses records (%s), so results wait", queue->topic,
                              rd_kafka_err2str(queue->refusal));
        if (is_stuck && queue->in_flight)
            return mem_printf("the topic %s has taken no record for %lld s, so results wait",
                              queue->topic, (long long)(now_ms - queue->progress_ms) / 1000);
    }
    return NULL;
}

bool publisher_tick(struct publisher *publisher, struct error *err)
{
    AUTO_FREE char *stuck = describe_stuck(publisher);
    monitor_set_fault(publisher->daemon->monitor, FAULT_RESULTS_STUCK, stuck);
    if (!producer_check(publisher->producer, err))
        return false;
    producer_replace_if_stale(publisher->producer);
    return true;
}

void publisher_free(struct publisher *publisher)
{
    if (!publisher)
        return;
    publisher->fn = NULL;
    producer_free(publisher->producer);
    topic_lookup_free(publisher->lookup);
    MAP_EACH (item, &publisher->queues) {
        struct topic_queue *queue = item.value;
        for (struct message *message = TAILQ_FIRST(&queue->unsent), *next; message;
             message = next) {
            next = TAILQ_NEXT(message, link);
            message_free(publisher, message);
        }
        queue_free(publisher, queue);
    }
    map_free(&publisher->queues);
    watch_free(publisher->pump);
    watch_free(publisher->retry_timer);
    free(publisher);
}
