/* The consumer group's offsets: where each partition starts, and how far it is finished.
 *
 * A commit's metadata holds the rest of its log_position. Redis keeps a copy of both, because Kafka
 * drops the commits of a deleted topic, and of a group that has been empty for a week. */
#pragma once

#include "scheduler/internal.h"

struct commits *commits_new(struct scheduler *scheduler, rd_kafka_t *consumer);
void commits_free(struct commits *commits); /* after the pool and Redis are closed */

/* Finds the start of each partition that is PARTITION_ASSIGNED, and hands it to log_check.c. */
void commits_look_up(struct commits *commits);

void commits_send(struct commits *commits); /* now, if any partition has made progress */
void commits_send_soon(struct commits *commits);
void commits_on_reply(struct commits *commits, rd_kafka_resp_err_t failure,
                      const partition_list *list);

bool commits_are_current(const struct scheduler *scheduler);

/* A new object of how far each partition has been read, if that is beyond its commit. */
json_object *commits_outstanding(const struct scheduler *scheduler);
