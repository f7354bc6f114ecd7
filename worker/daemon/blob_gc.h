/* Retention without an operator: every gc_interval_sec, one worker of the fleet runs gc.h on a pool
 * thread. */
#pragma once

#include "worker/sandbox/services.h"

/* Zero-initialise it. */
struct blob_gc {
    struct services *services;
    bool busy;
    atomic_bool stopping;
    int64_t next_ms;

    /* Accessed only by the pool thread, while it is busy. */
    char token[17];
    int64_t renew_at_ms;
};

/* Call it often, on the loop. It starts a collection when one may be due. */
void blob_gc_tick(struct blob_gc *self, struct services *services);

/* Asks for an early end. The loop must run on until this returns true. */
bool blob_gc_stop(struct blob_gc *self);
