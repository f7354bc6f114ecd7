/* What a session goes back to when its latest snapshot is damaged. */
#pragma once

#include "worker/snapshot/snapshot.h"

/* Blocks. Finds the newest snapshot of the history that ends in `last` that can be read in full.
 * DAMAGED if there is none. */
bool fallback_find(struct snapshot *whole, const struct repo *repo, const struct snapshot *last,
                   struct error *err);
