/* The publisher's queue for one topic: it sends the topic's messages in order, and retries, shrinks
 * or dead-letters those that fail. Private to publisher.c and topic_queue.c. */
#pragma once

#include "lib/util/map.h"
#include "scheduler/producer.h"
#include "scheduler/publisher.h"

#define PUBLISHER_MAX_BYTES (32 * MIB)

/* It exists while the topic has messages. */
struct topic_queue {
    struct publisher *publisher;
    char *topic;
    struct out_messages unsent;
    size_t in_flight;
    bool one_at_a_time;
    bool is_waiting; /* for a lookup or a metadata refresh */
    bool is_known;   /* a lookup has found the topic */
    int64_t progress_ms;
    int64_t retry_at_ms;
    int64_t backoff_ms;
    rd_kafka_resp_err_t last_error; /* cleared when the topic accepts a record */
};

struct publisher {
    struct daemon *daemon;
    struct incidents *incidents;
    struct producer *producer;
    struct watch *flush_timer;
    struct watch *retry_timer;
    struct map queues;          /* by topic */
    json_object *lookup_topics; /* non-NULL while a pool thread looks these up */
    json_object *lookup_result;
    size_t refreshes; /* metadata refreshes on pool threads */
    int64_t bytes;
    int64_t last_order;
    published_fn *fn; /* NULL while it is being freed */
    void *arg;
};

/* Takes over the message, and creates the topic's queue if necessary. */
void topic_queue_add(struct publisher *publisher, const char *topic, struct out_message *message);
void topic_queue_free(struct topic_queue *queue);                 /* with its unsent messages */
bool topic_queue_is_fleet_topic(const struct topic_queue *queue); /* results_topic or dead_topic */
delivery_fn topic_queue_on_delivery;

/* These two free the queue if they leave it empty. `result` is that of topics_exist. */
void topic_queue_flush(struct topic_queue *queue);
void topic_queue_on_lookup(struct topic_queue *queue, const json_object *result);
