#include "guest/exec/id_ring.h"

/* FNV-1a. Ids that were chosen to collide harm only their own session. */
static uint64_t hash_of(const char *id)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *id; id++)
        hash = (hash ^ (unsigned char)*id) * 0x100000001b3;
    return hash;
}

void id_ring_add(struct id_ring *ring, const char *id)
{
    ring->hashes[ring->added++ % ID_RING_SIZE] = hash_of(id);
}

bool id_ring_has(const struct id_ring *ring, const char *id)
{
    uint64_t hash = hash_of(id);
    for (size_t i = 0; i < MIN(ring->added, ID_RING_SIZE); i++)
        if (ring->hashes[i] == hash)
            return true;
    return false;
}
