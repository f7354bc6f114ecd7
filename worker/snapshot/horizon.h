/* A tenant's horizon, in TENANT/history.json: snapshots that stopped being their session's last
 * before it have left their histories. The garbage collector advances it for a tenant that is over
 * its quota. Both calls block. */
#pragma once

#include "worker/snapshot/tree/pack.h"

#define HORIZON_FILE "history.json"

/* Sets *ms to the horizon, or to 0 if the tenant has none. A malformed document is DAMAGED. */
bool horizon_read(const struct repo *repo, int64_t *ms, struct error *err);

/* Moves the horizon to `ms`, unless it is later already. */
bool horizon_advance(const struct repo *repo, int64_t ms, struct error *err);
