#include "scheduler/publisher.h"

#include "lib/util/clock.h"
#include "scheduler/topic_queue.h"
#include "service/monitor.h"
#include "service/topics.h"

#define STUCK_MS 10000

static void look_up_topics(void *arg)
{
    struct publisher *publisher = arg;
    publisher->lookup_result = topics_exist(publisher->daemon->config, publisher->lookup_topics);
}

static void on_looked_up(void *arg)
{
    struct publisher *publisher = arg;
    AUTO_JS json_object *names = STEAL(publisher->lookup_topics);
    AUTO_JS json_object *result = STEAL(publisher->lookup_result);
    for (size_t i = 0; i < js_len(names); i++)
        topic_queue_on_lookup(map_get(&publisher->queues, js_str_at(names, i)), result);
    watch_soon(publisher->flush_timer);
}

static bool needs_lookup(const struct publisher *publisher, const struct topic_queue *queue)
{
    return !queue->is_known && !producer_may_use(publisher->producer, queue->topic) &&
           !topic_queue_is_fleet_topic(queue) && !TAILQ_EMPTY(&queue->unsent);
}

static void flush_queues(void *arg)
{
    /* Iterates over a copy, because flushing one queue can add another. */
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
            topic_queue_flush(queue);
        } else if (!publisher->lookup_topics && js_len(names) < TOPICS_MAX_LOOKUP) {
            names = names ? names : json_object_new_array();
            js_push_str(names, queue->topic);
            queue->is_waiting = true;
        }
    }
    if (names) {
        publisher->lookup_topics = STEAL(names);
        pool_run(publisher->daemon->pool, look_up_topics, on_looked_up, publisher);
    }
    if (next_ms != INT64_MAX)
        watch_after(publisher->retry_timer, next_ms - now_ms);
}

struct publisher *publisher_new(struct daemon *daemon, struct incidents *incidents,
                                published_fn *fn, void *arg, struct error *err)
{
    AUTO_FREE struct publisher *publisher = mem_alloc(sizeof *publisher);
    *publisher = (struct publisher){.daemon = daemon, .incidents = incidents, .fn = fn, .arg = arg};
    publisher->producer = producer_new(daemon, topic_queue_on_delivery, err);
    if (!publisher->producer)
        return NULL;
    publisher->flush_timer = watch_timer(daemon->loop, flush_queues, publisher);
    publisher->retry_timer = watch_timer(daemon->loop, flush_queues, publisher);
    return STEAL(publisher);
}

void publisher_send(struct publisher *publisher, const char *topic, struct out_message *message)
{
    ASSERT_ON_LOOP();
    message->order = ++publisher->last_order;
    size_t limit = (size_t)publisher->daemon->config->max_result_bytes;
    if (message->value.len > limit)
        out_message_shrink(message, limit);
    topic_queue_add(publisher, topic, message);
}

void publisher_reserve(struct publisher *publisher, int64_t bytes)
{
    publisher->bytes += bytes;
}

bool publisher_is_full(const struct publisher *publisher)
{
    return publisher->bytes > PUBLISHER_MAX_BYTES;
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
        if (queue->last_error && (is_stuck || topic_queue_is_fleet_topic(queue)))
            return mem_printf("the topic %s refuses records (%s), so results wait", queue->topic,
                              rd_kafka_err2str(queue->last_error));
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
    if (!publisher->refreshes)
        producer_replace_if_stale(publisher->producer);
    return true;
}

void publisher_free(struct publisher *publisher)
{
    if (!publisher)
        return;
    publisher->fn = NULL;
    producer_free(publisher->producer);
    json_object_put(publisher->lookup_topics);
    json_object_put(publisher->lookup_result);
    MAP_EACH (item, &publisher->queues)
        topic_queue_free(item.value);
    map_free(&publisher->queues);
    watch_free(publisher->flush_timer);
    watch_free(publisher->retry_timer);
    free(publisher);
}
