/* The limits of inotify are per user, and many sandboxes may share one with their jobs' own
 * watchers. Together the guests leave half of the instances and half of the watches to those.
 *
 * The free instances can be counted, by taking them for a moment, but the free watches cannot. So a
 * guest holds one instance for each share of the watches that it uses. */
#pragma once

#include "lib/util/mem.h"

/* Adds to the cost of walking, and returns a new instance once that is high enough, if there is one
 * to spare. Otherwise -1. Small trees, by their `entries`, leave more for others. */
int watch_budget_open(size_t cost, size_t entries);

/* Whether the guest may have this many watches. */
bool watch_budget_allows(size_t watches);
