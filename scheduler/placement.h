/* Which worker gets a session. */
#pragma once

#include "coord/scripts.h"

/* The profile of a pseudo-session, which any worker serves and which uses no capacity slot. */
#define ANY_PROFILE "*"

/* The least loaded worker that serves the session's profile and has a free slot, CPU and memory for
 * it, or NULL. Takes those from the worker. */
struct worker_load *placement_pick(struct worker_load *workers, size_t count,
                                   const struct placement *placement);
