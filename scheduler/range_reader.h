/* A second Kafka consumer, which reads one partition at a time from a given offset. It never joins
 * the group or commits, and it connects only when it is first needed. */
#pragma once

#include "lib/kafka/kafka.h"
#include "service/daemon.h"

struct range_reader;

/* Gets a record, or the error _PARTITION_EOF at the end. `oldest` is as in kafka_oldest. */
typedef void range_record_fn(void *arg, const rd_kafka_message_t *message, int64_t oldest);

/* `on_stalled` is called if nothing arrives for a while. Both may call range_reader_stop. */
struct range_reader *range_reader_new(struct daemon *daemon, range_record_fn *on_record,
                                      loop_fn *on_stalled, void *arg);
void range_reader_start(struct range_reader *self, const char *topic, int32_t partition,
                        int64_t offset);
void range_reader_stop(struct range_reader *self); /* no callback follows */
void range_reader_free(struct range_reader *self);
