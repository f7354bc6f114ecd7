/* Publishes records until Kafka has them. None is ever dropped.
 *
 * A result that its topic finds too large is truncated. A record that a client's topic cannot take
 * goes to the dead topic. The fleet's own results and dead topics are retried for as long as it
 * takes: the publisher then fills up, which stops the scheduler from taking more results. */
#pragma once

#include "scheduler/incidents.h"
#include "scheduler/out_message.h"
#include "service/daemon.h"

struct publisher;

/* Called when Kafka has acknowledged the message, which is then freed. */
typedef void published_fn(void *arg, const struct out_message *message);

struct publisher *publisher_new(struct daemon *daemon, struct incidents *incidents,
                                published_fn *fn, void *arg, struct error *err);

/* Takes over the message. One that is retried can be overtaken by a later one. */
void publisher_send(struct publisher *publisher, const char *topic, struct out_message *message);

/* Counts bytes that the caller has queued itself toward the limit; a negative number undoes it. */
void publisher_reserve(struct publisher *publisher, int64_t bytes);
bool publisher_is_full(const struct publisher *publisher);
bool publisher_is_empty(const struct publisher *publisher);

/* Call it every heartbeat. Reports stuck records to the monitor. Fails after a fatal error. */
bool publisher_tick(struct publisher *publisher, struct error *err);

/* Drops unsent messages without calling back. Free the pool first. */
void publisher_free(struct publisher *publisher);
