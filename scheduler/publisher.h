/* Publishes records until Kafka has them. None is ever dropped.
 *
 * A result that its topic finds too large is cut. A record that a client's topic cannot take goes
 * to the dead topic. The fleet's own results and dead topics are retried for as long as it takes:
 * the publisher then fills up, which stops the scheduler from taking more results. */
#pragma once

#include "scheduler/incidents.h"
#include "scheduler/kafka.h"
#include "service/daemon.h"

struct publisher;

enum record_kind { RECORD_RESULT, RECORD_OUTPUT, RECORD_DEAD };

struct record {
    enum record_kind kind;
    const char *topic;
    const char *key;         /* or NULL */
    const char *traceparent; /* or NULL */
    const char *reason;      /* of a dead letter */
    struct buf value;        /* taken over */
    int64_t pending_id;      /* these two come back in the receipt */
    int64_t seq;
};

struct receipt {
    enum record_kind kind;
    int64_t pending_id;
    int64_t seq;
    bool went_to_dead_topic;
};

typedef void published_fn(void *arg, const struct receipt *receipt);

struct publisher *publisher_new(struct daemon *daemon, struct incidents *incidents,
                                published_fn *fn, void *arg, struct error *err);

/* A record that is retried can be overtaken by a later one. */
void publisher_send(struct publisher *publisher, struct record *record);

/* Counts records that the caller holds back for now, or with a negative number no longer does. */
void publisher_reserve(struct publisher *publisher, int64_t bytes);
bool publisher_is_full(const struct publisher *publisher);
bool publisher_is_empty(const struct publisher *publisher);

/* Call it every heartbeat. It tells the monitor of records that are stuck, and fails if it can
 * publish nothing more. */
bool publisher_tick(struct publisher *publisher, struct error *err);

/* Drops what is unsent, without calling back. After the pool has been freed. */
void publisher_free(struct publisher *publisher);
