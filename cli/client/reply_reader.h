/* The reply topics that a command reads, each from where it ended when it was added. */
#pragma once

#include "scheduler/kafka.h"

struct reply_reader;

/* The eventfd `bell` rings when a record has come. */
struct reply_reader *reply_reader_new(const struct config *config, bool builtin, int bell,
                                      struct error *err);
void reply_reader_free(struct reply_reader *replies);

/* Once it has succeeded, no record that is written to the topic is missed. */
rd_kafka_resp_err_t reply_reader_subscribe(struct reply_reader *replies, const char *topic,
                                           int timeout_ms);

/* For the caller to destroy, or NULL if none waits. */
rd_kafka_message_t *reply_reader_next(struct reply_reader *replies);

/* Whether Kafka has deleted records before they were read. */
bool reply_reader_has_gap(const struct reply_reader *replies);
