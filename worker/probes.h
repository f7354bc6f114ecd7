/* What a worker's readiness depends on, beside Redis. Requests to S3 cost money, so a worker that
 * does not listen probes nothing. */
#pragma once

#include "worker/state.h"

void probes_add_store(struct worker *worker);
void probes_add_backends(struct worker *worker); /* once every site is open */
