/* Workers announce to a Redis that has lost its data only the sessions that they own. So in each
 * epoch, one of them reads the records of the others from the blob store, on a pool thread. */
#pragma once

#include "worker/sandbox/services.h"

/* Zero-initialise it, but for `services`. */
struct reindexer {
    struct services *services;
    bool is_busy;
    atomic_bool is_stopping;

    /* The pool thread's, while it is busy. */
    char epoch[32];
    bool is_done; /* in that epoch, by any worker */
    int64_t retry_ms;
    int64_t renew_ms;
};

/* Call it on the loop with the epoch of each heartbeat. */
void reindexer_tick(struct reindexer *self, const char *epoch);

/* Asks for an early end. The loop must run on until this returns true. */
bool reindexer_stop(struct reindexer *self);
