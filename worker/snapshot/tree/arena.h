/* Allocations that are freed together. Zero-initialise it. */
#pragma once

#include "lib/util/buf.h"

struct arena {
    struct arena_block *blocks;
    size_t bytes;
};

#define AUTO_ARENA CLEANUP(arena_free)

void *arena_alloc(struct arena *arena, size_t size);      /* zeroed */
char *arena_copy(struct arena *arena, struct bytes data); /* with a NUL after it */
void arena_free(struct arena *arena);
