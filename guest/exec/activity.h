/* Detects whether the processes in a sandbox are working, so that the worker does not hibernate it
 * as idle. */
#pragma once

#include "proto/guest.h"

/* Sets `recently_ended`, `background` and `working` for the last `window_ms`. CPU time and writes
 * are compared with the previous call's. It reads only /proc, and does not fork. */
void activity_describe(struct process_reply *reply, int64_t window_ms);
