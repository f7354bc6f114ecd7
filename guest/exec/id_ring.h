/* The most recently added ids, as 64-bit hashes. Zero-initialise it. */
#pragma once

#include "lib/util/mem.h"

#define ID_RING_SIZE 4096

struct id_ring {
    uint64_t hashes[ID_RING_SIZE];
    size_t added;
};

void id_ring_add(struct id_ring *ring, const char *id);
bool id_ring_has(const struct id_ring *ring, const char *id);
