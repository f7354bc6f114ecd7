/* Publishes records until Kafka has them, or until it is clear that it never will. A result that
 * its topic finds too large is cut; one that its topic cannot take goes to the dead-letter topic.
 */
#pragma once

#include "base/daemon.h"
#include "scheduler/kafka.h"

struct publisher;

enum record_kind { RECORD_RESULT, RECORD_OUTPUT, RECORD_DEAD };

struct record {
    enum record_kind kind;
    const char *topic;
    const char *key;         /* or NULL */
    const char *traceparent; /* or NULL */
    const char *reason;      /* of a dead letter */
    struct buf value;        /* taken over */
    int64_t ticket;          /* these two come back in the callback */
    int64_t seq;
};

typedef void published_fn(void *arg, enum record_kind kind, int64_t ticket, int64_t seq);

struct publisher *publisher_new(struct daemon *daemon, published_fn *fn, void *arg,
                                struct error *err);
rd_kafka_t *publisher_kafka(const struct publisher *publisher);
void publisher_send(struct publisher *publisher, struct record *record);

/* The size of the records that it holds. Callers stop sending past their bound. */
size_t publisher_bytes(const struct publisher *publisher);

/* Drops what is unsent, without calling back. After the pool has been freed. */
void publisher_free(struct publisher *publisher);
