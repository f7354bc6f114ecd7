/* How much waits: in Kafka, in this scheduler, and in the queues of the whole fleet. It is measured
 * at each heartbeat, so that a job pays nothing for it. */
#pragma once

#include "scheduler/internal.h"

struct backlog *backlog_new(struct scheduler *scheduler);

/* Adds the consumer's fields to the scheduler's record. */
void backlog_describe(struct backlog *backlog, struct command *command);

/* After a heartbeat has been answered. */
void backlog_measure(struct backlog *backlog);
void backlog_write_metrics(struct backlog *backlog, struct buf *out);

/* After the pool has been freed. */
void backlog_free(struct backlog *backlog);
