/* A set of pieces in bounded memory, for skipping work that has been done. When it is full it
 * forgets all its members. Zero-initialise it. */
#pragma once

#include "worker/snapshot/tree/pack.h"

struct piece_set {
    uint64_t *slots; /* fingerprints, by open addressing; 0 is free */
    size_t size;
    size_t count;
};

/* 64 bits of a digest of the tenant, and the piece's location and content. Never 0. */
uint64_t piece_fingerprint(const char *tenant, const struct piece_ref *ref);

bool piece_set_has(const struct piece_set *set, uint64_t fingerprint);
void piece_set_add(struct piece_set *set, uint64_t fingerprint);
void piece_set_free(struct piece_set *set);
