/* Notices that Kafka has lost the end of a partition, or that its topic was recreated. New records
 * then reuse offsets that have been read, and may have filled them by the time of the next fetch.
 *
 * Timestamps tell them from the old ones: in an intact log, no record before a position is newer
 * than the newest that was read up to there. A broker can be asked that in one request. Positions
 * are checked every heartbeat, and after each silence of the partition, since a loss causes one.
 * The position of the commit is checked before reading starts. */
#pragma once

#include "scheduler/internal.h"

struct truncation *truncation_new(struct scheduler *scheduler, bool builtin);
void truncation_free(struct truncation *truncation); /* after the pool has been freed */

/* Takes a partition whose committed position is known to PARTITION_READING. */
void truncation_start(struct truncation *truncation, struct partition *partition);
void truncation_check_all(struct truncation *truncation);

/* After a silence, the log may have been replaced and have grown past the position. The record at
 * `offset` would then run before the new ones below it. True if it must wait for a check: the
 * consumer then keeps it, and does not poll, until consumer_resume. */
bool truncation_defer(struct truncation *truncation, struct partition *partition, int64_t offset);

/* Advances the partition past a fetched record. False if the record must be ignored. */
bool truncation_accept(struct truncation *truncation, struct partition *partition,
                       const rd_kafka_message_t *message);
