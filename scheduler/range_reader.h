/* A second Kafka consumer, which reads one partition at a time from a given offset. It never joins
 * the group or commits, and it connects only when it is first needed. */
#pragma once

#include "scheduler/kafka.h"
#include "service/daemon.h"

struct range_reader;

/* Both may call range_reader_stop. */
struct range_reader_events {
    /* A record, or with the error _PARTITION_EOF the end of the partition. `oldest` is as in
     * kafka_oldest. */
    void (*on_record)(void *arg, const rd_kafka_message_t *message, int64_t oldest);
    void (*on_stalled)(void *arg); /* nothing has come for a while */
    void *arg;
};

struct range_reader *range_reader_new(struct daemon *daemon, bool builtin,
                                      struct range_reader_events events);
void range_reader_start(struct range_reader *range_reader, const char *topic, int32_t partition,
                        int64_t offset);
void range_reader_stop(struct range_reader *range_reader); /* no event follows */
void range_reader_free(struct range_reader *range_reader);
