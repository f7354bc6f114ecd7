/* Asks the broker whether partitions still hold the records that were read from them.
 *
 * In an intact log, no record before a position is newer than the newest that was read up to there.
 * One ListOffsets request by timestamp tests that. Positions are checked before reading starts, at
 * every heartbeat, and when truncation.c asks. */
#pragma once

#include "scheduler/internal.h"

/* Deleting a topic stops fetches for at least fetch.error.backoff.ms, so this must be shorter. */
#define MIN_IDLE_MS 50

struct log_check *log_check_new(struct scheduler *scheduler);
void log_check_free(struct log_check *self); /* free the pool first */

/* Checks a partition's position, and then moves the partition to PARTITION_READING. */
void log_check_start(struct log_check *self, struct partition *partition);
void log_check_all(struct log_check *self);

/* Queues a check of `position`, which was followed by `idle_ms` without a record. */
void log_check_request(struct partition *partition, struct log_position position, int64_t idle_ms);
void log_check_wake(struct log_check *self); /* runs the queued checks */

/* Looks a partition up at once. If it is in PARTITION_READING, consumer_resume follows. */
void log_check_now(struct log_check *self, struct partition *partition);
