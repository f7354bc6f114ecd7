/* Finds out whether a sandbox that has no job is in use all the same. */
#pragma once

#include "worker/session/private.h"

enum activity {
    ACTIVITY_NONE,
    ACTIVITY_BACKGROUND,    /* processes that jobs left behind are working, or may be */
    ACTIVITY_NAMED_PROCESS, /* one runs, or has ended within the window */
    ACTIVITY_UNKNOWN,       /* the guest could not be asked, so a named process may be running */
};

/* For the session's task. Looks at the last `window_sec`, and asks again after a disconnect. A
 * sandbox that turns out to be gone is discarded, and has no activity. */
enum activity idle_check(struct work *work, double window_sec);
