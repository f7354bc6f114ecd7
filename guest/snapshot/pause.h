/* Stops everything in the sandbox that could change a file, for at most half a second. Programs do
 * not notice: a parent stops before its children and continues after them, and so never sees one
 * stopped. A process that was stopped already stays so. */
#pragma once

#include "lib/util/mem.h"

/* False if they did not all stop in time. Either way, call pause_end. */
bool pause_begin(void);

/* Returns how long the pause has lasted, in microseconds. */
int64_t pause_end(void);

bool pause_is_active(void);
bool pause_has_expired(void);
