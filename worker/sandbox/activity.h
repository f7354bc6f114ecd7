/* Finds out whether a sandbox that has no job is in use all the same. */
#pragma once

#include "worker/sandbox/transfer.h"

enum activity {
    ACTIVITY_NONE,
    ACTIVITY_BACKGROUND,    /* processes that jobs left behind are working, or may be */
    ACTIVITY_NAMED_PROCESS, /* one runs, or has ended within the window */
    ACTIVITY_UNKNOWN,       /* the guest did not answer, so a named process may be running */
};

/* Asks the guest about the last `window_ms`, and blocks. After a failure, *activity is what the
 * caller must assume. */
bool activity_check(struct context *context, struct sandbox *sandbox, int64_t window_ms,
                    enum activity *activity, struct error *err);
