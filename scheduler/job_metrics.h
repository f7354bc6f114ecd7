/* Counts and logs the results that a scheduler publishes. */
#pragma once

#include "scheduler/internal.h"

struct job_metrics *job_metrics_new(void); /* for the caller to free */
void job_metrics_observe(struct job_metrics *metrics, struct incidents *incidents,
                         const struct pending_record *pending, struct bytes outcome, bool replayed);
void job_metrics_write(const struct job_metrics *metrics, struct buf *out);
