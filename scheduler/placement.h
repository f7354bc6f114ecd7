/* Which worker gets a session. */
#pragma once

#include "lib/util/mem.h"

/* The profile of a pseudo-session, which any worker serves and which takes no room. */
#define ANY_PROFILE "*"

struct candidate {
    const char *id;
    const char *profiles; /* with commas between them */
    int64_t capacity;
    int64_t sessions;
};

/* The least loaded worker that serves `profile` and has room, or NULL. Counts the session on it. */
struct candidate *placement_pick(struct candidate *workers, size_t count, const char *profile);
