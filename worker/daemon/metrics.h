/* What a worker counts and times, for /metrics and for the fleet's history in Redis. */
#pragma once

#include "worker/session/private.h"

struct meter *meter_new(void); /* for the caller to free */

/* On the loop, when a job has its outcome. */
void meter_count_job(const struct work *work);

/* Any thread may call these two. */
void meter_count_takeover(struct meter *meter);
void meter_count_checkpoint(struct meter *meter, bool is_saved);

/* A new object with the durations since the last call, as worker_beat.lua takes it. */
json_object *meter_take_latencies(struct meter *meter);

/* How long the workspace that has waited longest for a checkpoint has had changes. */
int64_t meter_unsaved_ms(const struct worker *worker);

void meter_write_metrics(const struct worker *worker, struct buf *out);
