/* The output pipes of jobs that have ended. Their background processes may still print, and
 * would be killed by a closed pipe or blocked by a full one, so the output is read and discarded.
 */
#pragma once

#include "guest/base/poller.h"

/* Takes over `fd`, which may be -1. Past a few hundred, the oldest is closed. */
void orphan_pipes_adopt(int fd);
void orphan_pipes_watch(struct poller *poller);
void orphan_pipes_serve(const struct poller *poller);
