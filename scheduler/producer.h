/* The Kafka producer, and the topics that it has been used for. librdkafka keeps state for each of
 * them for ever, so the client is replaced once many are no longer in use. */
#pragma once

#include "lib/kafka/kafka.h"
#include "scheduler/out_message.h"
#include "service/daemon.h"

struct producer;

typedef void delivery_fn(struct out_message *message, rd_kafka_resp_err_t failure);

struct producer *producer_new(struct daemon *daemon, delivery_fn *fn, struct error *err);

/* Unless this fails, it borrows the message until `fn` gets it with the delivery report. */
rd_kafka_resp_err_t producer_send(struct producer *producer, const char *topic,
                                  struct out_message *message);

/* Whether the topic may be used without first checking that it exists. */
bool producer_may_use(const struct producer *producer, const char *topic);

/* Refreshes the topic's metadata, which librdkafka would not do for minutes after it found the
 * topic missing. Blocks, so call it on a pool thread. */
void producer_refresh(const struct producer *producer, const char *topic);

/* Call it periodically, but not during a producer_refresh. */
void producer_replace_if_stale(struct producer *producer);

bool producer_check(const struct producer *producer, struct error *err); /* for a fatal error */

/* Reports each unsent message as failed. Free the pool first. */
void producer_free(struct producer *producer);
