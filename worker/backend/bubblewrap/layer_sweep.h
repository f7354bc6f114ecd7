/* Removes the layers that no sandbox uses: after a short while, so that deleted files leave the
 * host, and at once if the cache is too large or the host's disk is nearly full. */
#pragma once

#include "lib/util/error.h"

#define LAYER_PREFIX "layer-"

/* Locks a layer's directory without waiting. Returns the lock, or -1 with errno. */
int layer_lock(int dir, const char *name);

/* `dir` is the fleet's. */
void layer_sweep(int dir, int64_t max_idle_ms);

/* A thread that sweeps. NULL with errno on failure. `dir` must outlive it. */
struct layer_sweeper *layer_sweeper_start(int dir, double gc_interval_sec);

/* Also removes every unused layer, as there may be no other worker to do it later. Takes NULL. */
void layer_sweeper_stop(struct layer_sweeper *sweeper);
