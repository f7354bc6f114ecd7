/* Retention without an operator: every gc_interval_sec, one worker of the fleet runs gc.h on a pool
 * thread. */
#pragma once

#include "worker/session/private.h"

/* Zero-initialise it. */
struct janitor {
    struct worker *worker;
    bool busy;
    atomic_bool stopping;
    int64_t next_ms;

    /* The thread's, while it is busy. */
    char token[17];
    int64_t renew_at_ms;
};

/* Call it often, on the loop. It starts a collection when one may be due. */
void janitor_tick(struct janitor *janitor, struct worker *worker);

/* Asks for an early end. The loop must run on until this returns true. */
bool janitor_stop(struct janitor *janitor);
