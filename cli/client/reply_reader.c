#include "cli/client/reply_reader.h"

#include "lib/obs/log.h"
#include "lib/util/map.h"

struct feed {
    char *name;
    rd_kafka_topic_t *topic;
    int partitions;
    int64_t *expected; /* the next offset of each */
};

struct feeds {
    rd_kafka_t *consumer;
    rd_kafka_queue_t *queue;
    struct map by_topic;
    bool builtin;
    bool has_gap;
};

struct feeds *feeds_new(const struct config *config, bool builtin, int bell, struct error *err)
{
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, NULL, builtin, err);
    rd_kafka_t *consumer = conf ? kafka_new(RD_KAFKA_CONSUMER, conf, err) : NULL;
    if (!consumer)
        return NULL;
    struct feeds *feeds = mem_alloc(sizeof *feeds);
    *feeds = (struct feeds){consumer, rd_kafka_queue_new(consumer), .builtin = builtin};
    kafka_queue_ring(feeds->queue, bell);
    return feeds;
}

static rd_kafka_resp_err_t start_at_end(struct feeds *feeds, struct feed *feed, int timeout_ms)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure =
        rd_kafka_metadata(feeds->consumer, 0, feed->topic, &metadata, timeout_ms);
    if (failure)
        return failure;
    int count = metadata->topic_cnt ? metadata->topics[0].partition_cnt : 0;
    failure = metadata->topic_cnt ? metadata->topics[0].err : failure;
    rd_kafka_metadata_destroy(metadata);
    if (!count)
        return failure ? failure : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;

    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++)
        rd_kafka_topic_partition_list_add(ends, feed->name, i)->offset = RD_KAFKA_OFFSET_END;
    failure = rd_kafka_offsets_for_times(feeds->consumer, ends, timeout_ms);
    feed->expected = mem_alloc((size_t)count * sizeof *feed->expected);
    for (int i = 0; !failure && i < count; i++) {
        const rd_kafka_topic_partition_t *end =
            rd_kafka_topic_partition_list_find(ends, feed->name, i);
        feed->expected[i] = end->offset;
        failure = end->err;
        if (!failure &&
            rd_kafka_consume_start_queue(feed->topic, i, end->offset, feeds->queue) != 0)
            failure = rd_kafka_last_error();
        feed->partitions += !failure;
    }
    rd_kafka_topic_partition_list_destroy(ends);
    return failure;
}

static void feed_free(struct feed *feed)
{
    for (int i = 0; i < feed->partitions; i++)
        rd_kafka_consume_stop(feed->topic, i);
    if (feed->topic)
        rd_kafka_topic_destroy(feed->topic);
    free(feed->expected);
    free(feed->name);
    free(feed);
}

rd_kafka_resp_err_t feeds_add(struct feeds *feeds, const char *topic, int timeout_ms)
{
    if (map_get(&feeds->by_topic, topic))
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    struct feed *feed = mem_alloc(sizeof *feed);
    *feed = (struct feed){mem_strdup(topic), rd_kafka_topic_new(feeds->consumer, topic, NULL)};
    rd_kafka_resp_err_t failure =
        feed->topic ? start_at_end(feeds, feed, timeout_ms) : rd_kafka_last_error();
    if (failure)
        feed_free(feed);
    else
        map_put(&feeds->by_topic, feed->name, feed);
    return failure;
}

static void check_offset(struct feeds *feeds, const rd_kafka_message_t *message)
{
    struct feed *feed = map_get(&feeds->by_topic, rd_kafka_topic_name(message->rkt));
    if (!feed || message->partition >= feed->partitions)
        return;
    int64_t expected = feed->expected[message->partition];
    feed->expected[message->partition] = message->offset + 1;
    if (message->offset <= expected || kafka_oldest(feeds->consumer, message) <= expected)
        return;
    log_error(
        "RECORDS WERE LOST: Kafka deleted offsets %lld to %lld of %s:%d before they were read%s",
        (long long)expected, (long long)message->offset - 1, feed->name, message->partition,
        feeds->builtin ? ". The built-in broker keeps only 5 MiB a partition" : "");
    feeds->has_gap = true;
}

rd_kafka_message_t *feeds_next(struct feeds *feeds)
{
    rd_kafka_poll(feeds->consumer, 0);
    rd_kafka_message_t *message;
    while ((message = rd_kafka_consume_queue(feeds->queue, 0)) && message->err)
        rd_kafka_message_destroy(message);
    if (message)
        check_offset(feeds, message);
    return message;
}

bool feeds_have_gap(const struct feeds *feeds)
{
    return feeds->has_gap;
}

void feeds_free(struct feeds *feeds)
{
    if (!feeds)
        return;
    MAP_EACH (item, &feeds->by_topic)
        feed_free(item.value);
    map_free(&feeds->by_topic);
    kafka_queue_free(feeds->queue);
    rd_kafka_destroy(feeds->consumer);
    free(feeds);
}
