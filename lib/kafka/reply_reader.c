#include "lib/kafka/reply_reader.h"

#include "lib/obs/log.h"
#include "lib/util/map.h"

struct subscription {
    char *name;
    rd_kafka_topic_t *topic;
    int partitions;
    int64_t *expected; /* the next offset of each partition */
};

struct reply_reader {
    rd_kafka_t *consumer;
    rd_kafka_queue_t *queue;
    struct map by_topic;
    bool builtin;
    bool has_gap;
};

struct reply_reader *reply_reader_new(const struct config *config, int wakeup_fd, struct error *err)
{
    rd_kafka_conf_t *conf = kafka_consumer_conf(config, NULL, err);
    rd_kafka_t *consumer = conf ? kafka_new(RD_KAFKA_CONSUMER, conf, err) : NULL;
    if (!consumer)
        return NULL;
    struct reply_reader *replies = mem_alloc(sizeof *replies);
    *replies = (struct reply_reader){consumer, rd_kafka_queue_new(consumer),
                                     .builtin = kafka_is_builtin(config)};
    kafka_queue_notify(replies->queue, wakeup_fd);
    return replies;
}

rd_kafka_resp_err_t topic_count_partitions(rd_kafka_t *kafka, const char *topic, int timeout_ms,
                                           int *count)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = kafka_describe(kafka, topic, timeout_ms, &metadata);
    if (failure)
        return failure;
    *count = metadata->topic_cnt ? metadata->topics[0].partition_cnt : 0;
    if (*count == 0 && metadata->topic_cnt)
        failure = metadata->topics[0].err;
    rd_kafka_metadata_destroy(metadata);
    return *count || failure ? failure : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
}

static rd_kafka_resp_err_t start_at_end(struct reply_reader *replies, struct subscription *sub,
                                        int timeout_ms)
{
    int count = 0;
    rd_kafka_resp_err_t failure =
        topic_count_partitions(replies->consumer, sub->name, timeout_ms, &count);
    if (failure)
        return failure;

    AUTO_PARTITIONS partition_list *ends = rd_kafka_topic_partition_list_new(count);
    for (int i = 0; i < count; i++)
        rd_kafka_topic_partition_list_add(ends, sub->name, i)->offset = RD_KAFKA_OFFSET_END;
    failure = rd_kafka_offsets_for_times(replies->consumer, ends, timeout_ms);
    sub->expected = mem_alloc((size_t)count * sizeof *sub->expected);
    for (int i = 0; !failure && i < count; i++) {
        const rd_kafka_topic_partition_t *end =
            rd_kafka_topic_partition_list_find(ends, sub->name, i);
        sub->expected[i] = end->offset;
        failure = end->err;
        if (!failure &&
            rd_kafka_consume_start_queue(sub->topic, i, end->offset, replies->queue) != 0)
            failure = rd_kafka_last_error();
        sub->partitions += !failure;
    }
    return failure;
}

static void subscription_free(struct subscription *sub)
{
    for (int i = 0; i < sub->partitions; i++)
        rd_kafka_consume_stop(sub->topic, i);
    if (sub->topic)
        rd_kafka_topic_destroy(sub->topic);
    free(sub->expected);
    free(sub->name);
    free(sub);
}

rd_kafka_resp_err_t reply_reader_subscribe(struct reply_reader *replies, const char *topic,
                                           int timeout_ms)
{
    if (map_get(&replies->by_topic, topic))
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    struct subscription *sub = mem_alloc(sizeof *sub);
    *sub = (struct subscription){mem_strdup(topic),
                                 rd_kafka_topic_new(replies->consumer, topic, NULL)};
    rd_kafka_resp_err_t failure =
        sub->topic ? start_at_end(replies, sub, timeout_ms) : rd_kafka_last_error();
    if (failure)
        subscription_free(sub);
    else
        map_put(&replies->by_topic, sub->name, sub);
    return failure;
}

void reply_reader_grow(struct reply_reader *replies, const char *topic, int partitions)
{
    struct subscription *sub = map_get(&replies->by_topic, topic);
    if (partitions > sub->partitions)
        sub->expected = mem_resize(sub->expected, (size_t)partitions * sizeof *sub->expected);
    while (sub->partitions < partitions &&
           rd_kafka_consume_start_queue(sub->topic, sub->partitions, RD_KAFKA_OFFSET_BEGINNING,
                                        replies->queue) == 0)
        sub->expected[sub->partitions++] = 0;
}

static void check_offset(struct reply_reader *replies, const rd_kafka_message_t *message)
{
    struct subscription *sub = map_get(&replies->by_topic, rd_kafka_topic_name(message->rkt));
    if (!sub || message->partition >= sub->partitions)
        return;
    int64_t expected = sub->expected[message->partition];
    sub->expected[message->partition] = message->offset + 1;
    if (message->offset <= expected || kafka_oldest(replies->consumer, message) <= expected)
        return;
    log_error(
        "RECORDS WERE LOST: Kafka deleted offsets %lld to %lld of %s:%d before they were read%s",
        (long long)expected, (long long)message->offset - 1, sub->name, message->partition,
        replies->builtin ? ". The built-in broker keeps only 5 MiB a partition" : "");
    replies->has_gap = true;
}

rd_kafka_message_t *reply_reader_next(struct reply_reader *replies)
{
    rd_kafka_poll(replies->consumer, 0);
    rd_kafka_message_t *message;
    while ((message = rd_kafka_consume_queue(replies->queue, 0)) && message->err)
        rd_kafka_message_destroy(message);
    if (message)
        check_offset(replies, message);
    return message;
}

bool reply_reader_has_gap(const struct reply_reader *replies)
{
    return replies->has_gap;
}

void reply_reader_free(struct reply_reader *replies)
{
    if (!replies)
        return;
    MAP_EACH (item, &replies->by_topic)
        subscription_free(item.value);
    map_free(&replies->by_topic);
    kafka_queue_free(replies->queue);
    kafka_destroy(replies->consumer);
    free(replies);
}
