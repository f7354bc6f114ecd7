/* What a worker's readiness depends on, beside Redis: the blob store, state_dir and the backends.
 * The probes also repair what they can. */
#pragma once

#include "worker/session/private.h"

/* Requests to S3 cost money, so only a worker that listens probes a remote store. */
void probes_add_store(struct worker *worker);
void probes_add_backends(struct worker *worker); /* once every instance is open */

/* False while a probe that the instance depends on has failed, or hangs. These two do not block. */
bool probes_site_is_available(const struct worker *worker, const struct backend_instance *instance);
bool probes_any_site_is_available(const struct worker *worker);
