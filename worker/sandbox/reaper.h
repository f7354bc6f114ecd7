/* Destroys the sandboxes that have no owner: those that Redis has as retired, and those of this
 * fleet that it does not know. Both calls block. */
#pragma once

#include "worker/sandbox/services.h"

/* One round, in each reach whose lock this worker gets. It also removes dead workers' directories.
 */
void reaper_run(struct services *services, const atomic_bool *stopping);

/* A sandbox that cannot be destroyed now stays retired, for a later round. */
bool reaper_destroy(struct services *services, struct backend_instance *instance, const char *name);
