/* The guest's loop. */
#pragma once

#include "lib/util/error.h"

/* Returns only if it cannot start. It exits once no worker has pinged it for the grace time.
 * `flushes` is as for storage_start. */
bool loop_forever(int listener, const char *oom_counter, bool flushes, struct error *err);
