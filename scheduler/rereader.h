/* A second Kafka consumer, which reads one partition at a time from a given offset. It never joins
 * the group or commits, and it connects only when it is first needed. */
#pragma once

#include "scheduler/kafka.h"
#include "service/daemon.h"

struct rereader;

/* Both may call rereader_stop. */
struct rereader_events {
    /* A record, or with the error _PARTITION_EOF the end of the partition. `oldest` is as in
     * kafka_oldest. */
    void (*on_record)(void *arg, const rd_kafka_message_t *message, int64_t oldest);
    void (*on_stalled)(void *arg); /* nothing has come for a while */
    void *arg;
};

struct rereader *rereader_new(struct daemon *daemon, bool builtin, struct rereader_events events);
void rereader_start(struct rereader *rereader, const char *topic, int32_t partition,
                    int64_t offset);
void rereader_stop(struct rereader *rereader); /* no event follows */
void rereader_free(struct rereader *rereader);
