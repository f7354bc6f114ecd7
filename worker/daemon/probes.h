/* What a worker's readiness depends on, beside Redis: the blob store, state_dir and the backends.
 * The probes also repair what they can. */
#pragma once

#include "service/monitor.h"
#include "worker/sandbox/services.h"

/* Requests to S3 cost money, so only a worker that listens probes a remote store. */
void probes_add_store(struct monitor *monitor, struct services *services);

/* Once every backend instance is open. */
void probes_add_backends(struct monitor *monitor, struct services *services);

/* Does not block. */
bool probes_any_instance_is_available(const struct services *services);
