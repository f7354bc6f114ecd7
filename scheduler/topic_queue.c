#include "scheduler/topic_queue.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MIN_TOPIC_LIMIT (4 * KIB) /* a topic that refuses smaller records is misconfigured */
#define MIN_BACKOFF_MS 100
#define MAX_BACKOFF_MS 2000

/* How long a client's topic may be missing, as brokers learn of a new one only after a moment; and
 * how long it may refuse records. Neither applies while the publisher is more than half full. */
#define MISSING_GRACE_MS 3000
#define REFUSAL_GRACE_MS 30000

static int64_t size_of(const struct out_message *message)
{
    return (int64_t)(message->value.len + sizeof *message);
}

void topic_queue_add(struct publisher *publisher, const char *topic, struct out_message *message)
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
    publisher->bytes += size_of(message);
    struct out_message *before = TAILQ_LAST(&queue->unsent, out_messages);
    while (before && before->order > message->order)
        before = TAILQ_PREV(before, out_messages, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->unsent, before, message, link);
    else
        TAILQ_INSERT_HEAD(&queue->unsent, message, link);
    watch_soon(publisher->flush_timer);
}

/* The caller owns the message, which no longer counts toward the publisher's bytes. */
static struct out_message *take_first(struct topic_queue *queue)
{
    struct out_message *message = TAILQ_FIRST(&queue->unsent);
    TAILQ_REMOVE(&queue->unsent, message, link);
    queue->publisher->bytes -= size_of(message);
    return message;
}

void topic_queue_free(struct topic_queue *queue)
{
    while (!TAILQ_EMPTY(&queue->unsent))
        out_message_free(take_first(queue));
    map_remove(&queue->publisher->queues, queue->topic);
    free(queue->topic);
    free(queue);
}

bool topic_queue_is_fleet_topic(const struct topic_queue *queue)
{
    const struct config *config = queue->publisher->daemon->config;
    return text_equal(queue->topic, config->results_topic) ||
           text_equal(queue->topic, config->dead_topic);
}

static void dead_letter(struct out_message *message, rd_kafka_resp_err_t failure)
{
    struct publisher *publisher = message->queue->publisher;
    const char *dead_topic = publisher->daemon->config->dead_topic;
    message->reason = mem_printf("the topic %s did not take this record: %s", message->queue->topic,
                                 rd_kafka_err2str(failure));
    if (message->kind == OUT_RESULT)
        log_warning("%s. It goes to %s", message->reason, dead_topic);
    incidents_add(publisher->incidents, INCIDENT_UNDELIVERED,
                  "The topic %s did not take a record (%s): `boxfleet dead list` shows it.",
                  message->queue->topic, rd_kafka_err2str(failure));
    message->send_alone = false;
    message->refused_ms = 0;
    topic_queue_add(publisher, dead_topic, message);
}

static void back_off(struct topic_queue *queue)
{
    queue->retry_at_ms = clock_ms() + queue->backoff_ms;
    queue->backoff_ms = MIN(MAX(2 * queue->backoff_ms, MIN_BACKOFF_MS), MAX_BACKOFF_MS);
}

static bool grace_expired(const struct topic_queue *queue, int64_t since_ms, int64_t grace_ms)
{
    return clock_ms() - since_ms >= grace_ms || queue->publisher->bytes > PUBLISHER_MAX_BYTES / 2;
}

static void refresh_metadata(void *arg)
{
    const struct topic_queue *queue = arg;
    producer_refresh(queue->publisher->producer, queue->topic);
}

static void on_refreshed(void *arg)
{
    struct topic_queue *queue = arg;
    queue->publisher->refreshes--;
    queue->is_waiting = false;
    back_off(queue);
    watch_soon(queue->publisher->flush_timer);
}

static void retry(struct out_message *message, rd_kafka_resp_err_t failure)
{
    struct topic_queue *queue = message->queue;
    if (!queue->last_error && topic_queue_is_fleet_topic(queue))
        log_error("the topic %s refuses records (%s): retrying", queue->topic,
                  rd_kafka_err2str(failure));
    queue->last_error = failure;
    if (!message->refused_ms)
        message->refused_ms = clock_ms();
    if (!queue->is_waiting) {
        queue->is_waiting = true;
        queue->publisher->refreshes++;
        pool_run(queue->publisher->daemon->pool, refresh_metadata, on_refreshed, queue);
    }
    topic_queue_add(queue->publisher, queue->topic, message);
}

static void on_failure(struct out_message *message, rd_kafka_resp_err_t failure)
{
    struct topic_queue *queue = message->queue;
    struct error ignored;
    /* The scheduler is exiting. The job stays uncommitted, so its next reader answers it. */
    if (!queue->publisher->fn || !producer_check(queue->publisher->producer, &ignored)) {
        out_message_free(message);
        return;
    }
    bool is_fleet_topic = topic_queue_is_fleet_topic(queue);
    bool over_limit = failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                      failure == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    bool limit_is_too_low =
        is_fleet_topic && message->send_alone && message->value.len <= MIN_TOPIC_LIMIT;
    bool too_large = over_limit && !limit_is_too_low;
    /* librdkafka has already waited for a missing topic before it reports one. */
    int64_t grace_ms = kafka_is_unusable_topic(failure) ? 0 : REFUSAL_GRACE_MS;
    bool is_expired = !is_fleet_topic && message->refused_ms &&
                      grace_expired(queue, message->refused_ms, grace_ms);

    if (too_large &&
        (!message->send_alone || out_message_shrink(message, message->value.len * 2 / 3))) {
        message->send_alone = true;
        topic_queue_add(queue->publisher, queue->topic, message);
    } else if ((too_large || is_expired) && !message->reason) {
        dead_letter(message, failure);
    } else {
        retry(message, failure);
    }
}

void topic_queue_on_delivery(struct out_message *message, rd_kafka_resp_err_t failure)
{
    struct topic_queue *queue = message->queue;
    struct publisher *publisher = queue->publisher;
    queue->in_flight--;
    publisher->bytes -= size_of(message);
    watch_soon(publisher->flush_timer);
    if (failure) {
        on_failure(message, failure);
        return;
    }
    queue->last_error = RD_KAFKA_RESP_ERR_NO_ERROR;
    queue->backoff_ms = 0;
    queue->progress_ms = clock_ms();
    if (publisher->fn)
        publisher->fn(publisher->arg, message);
    out_message_free(message);
}

void topic_queue_flush(struct topic_queue *queue)
{
    while (!queue->is_waiting && !TAILQ_EMPTY(&queue->unsent)) {
        if (queue->in_flight && (TAILQ_FIRST(&queue->unsent)->send_alone || queue->one_at_a_time))
            return;
        struct out_message *message = take_first(queue);
        rd_kafka_resp_err_t failure =
            producer_send(queue->publisher->producer, queue->topic, message);
        if (failure) {
            on_failure(message, failure);
            continue;
        }
        queue->publisher->bytes += size_of(message);
        queue->in_flight++;
        queue->one_at_a_time = message->send_alone;
    }
    if (!queue->in_flight && !queue->is_waiting)
        topic_queue_free(queue);
}

void topic_queue_on_lookup(struct topic_queue *queue, const json_object *result)
{
    queue->is_waiting = false;
    queue->is_known = js_bool(result, queue->topic);
    if (queue->is_known)
        return;
    if (!result) {
        back_off(queue);
    } else if (!grace_expired(queue, queue->progress_ms, MISSING_GRACE_MS)) {
        queue->retry_at_ms = clock_ms() + MISSING_GRACE_MS / 3;
    } else {
        while (!TAILQ_EMPTY(&queue->unsent))
            dead_letter(take_first(queue), RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
        topic_queue_free(queue);
    }
}
