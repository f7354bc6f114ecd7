/* Destroying the sandboxes that nobody has: those that Redis has as retired, and those of this
 * fleet of which it has no record. Both calls block. */
#pragma once

#include "worker/session/private.h"

/* One round, in each reach whose turn is this worker's. It also removes dead workers' folders. */
void sweeper_run(struct worker *worker, const atomic_bool *stopping);

/* One that cannot be destroyed now stays retired, for a later round. */
bool sweeper_destroy(struct worker *worker, struct backend_instance *instance, const char *name);
