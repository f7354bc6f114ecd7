/* Consumes reply topics, each from its end at the time of subscription. */
#pragma once

#include "lib/kafka/kafka.h"

struct reply_reader;

/* The eventfd `wakeup_fd` is signalled when a record arrives. */
struct reply_reader *reply_reader_new(const struct config *config, int wakeup_fd,
                                      struct error *err);
void reply_reader_free(struct reply_reader *replies);

/* Every record that is written to the topic after this has succeeded will be read. */
rd_kafka_resp_err_t reply_reader_subscribe(struct reply_reader *replies, const char *topic,
                                           int timeout_ms);

/* Starts on partitions that were added to a subscribed topic, from their first record. It does not
 * block. */
void reply_reader_grow(struct reply_reader *replies, const char *topic, int partitions);

/* Counts a topic's partitions. A topic that has none is an error. */
rd_kafka_resp_err_t topic_count_partitions(rd_kafka_t *kafka, const char *topic, int timeout_ms,
                                           int *count);

/* The next record, for the caller to destroy, or NULL. It does not block. */
rd_kafka_message_t *reply_reader_next(struct reply_reader *replies);

/* Whether Kafka has deleted records before they were read. */
bool reply_reader_has_gap(const struct reply_reader *replies);
