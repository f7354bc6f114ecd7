/* The Kafka producer, and the topics that it has been used for. librdkafka keeps state for each of
 * them for ever, so the client is replaced once many are no longer in use. */
#pragma once

#include "scheduler/kafka.h"
#include "service/daemon.h"

struct producer;

struct outgoing {
    const char *topic;
    const char *key;         /* or NULL */
    const char *traceparent; /* or NULL */
    const char *reason;      /* or NULL */
    struct bytes value;      /* must last until the delivery report; NULL data is a null value */
};

typedef void delivery_fn(void *arg, void *token, rd_kafka_resp_err_t failure);

struct producer *producer_new(struct daemon *daemon, delivery_fn *fn, void *arg, struct error *err);

/* Unless this fails, `fn` gets the token with the delivery report. */
rd_kafka_resp_err_t producer_send(struct producer *producer, const struct outgoing *record,
                                  void *token);

/* Whether the topic may be used without first checking that it exists. */
bool producer_may_use(const struct producer *producer, const char *topic);

/* Looks the topic up again, which librdkafka would not do for minutes after it found it missing. */
void producer_refresh(struct producer *producer, const char *topic, loop_fn *done, void *arg);

/* Call it now and then. */
void producer_replace_if_stale(struct producer *producer);

/* Sets an error if the client can send nothing more. */
bool producer_check(const struct producer *producer, struct error *err);

/* Reports each unsent record as failed. After the pool has been freed. */
void producer_free(struct producer *producer);
