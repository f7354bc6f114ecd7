/* Which worker gets a session. */
#pragma once

#include "lib/util/mem.h"

/* The profile of a pseudo-session, which any worker serves and which uses no capacity slot. */
#define ANY_PROFILE "*"

struct candidate {
    const char *id;
    const char *profiles; /* comma-separated */
    int64_t capacity;
    int64_t sessions;
};

/* The least loaded worker that serves `profile` and has a free slot, or NULL. Takes the slot. */
struct candidate *placement_pick(struct candidate *workers, size_t count, const char *profile);
