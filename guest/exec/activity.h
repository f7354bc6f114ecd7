/* Tells whether the processes in a sandbox are working, so that the worker does not hibernate it
 * as idle. */
#pragma once

#include "lib/util/js.h"

/* Adds to the reply to a `list`, for the last `window_ms`:
 *
 *     recently_ended  a named process ended in that time
 *     background      how many processes jobs have left running
 *     working         they are runnable, or have computed or written since the previous call
 *
 * It reads only /proc, and does not fork. */
void activity_describe(json_object *reply, int64_t window_ms);
