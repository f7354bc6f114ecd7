/* A hash table from digests to pieces, for one operation. It takes about 2 MiB of memory at most,
 * and continues in an unlinked file. */
#pragma once

#include "worker/snapshot/tree/pack.h"

#define INDEX_TIERS 6
#define INDEX_MEMORY_TIERS 3

/* Part of the key. A chunk can have the bytes of a node, but the collector must tell them apart. */
enum index_kind {
    INDEX_CHUNK = 1,
    INDEX_PAGE,
    INDEX_RECORD, /* of a memo */
};

/* Set `store`, and zero the rest. */
struct piece_index {
    struct store *store;
    uint64_t salt;
    size_t last_tier;
    size_t count; /* in the last tier */
    struct index_slot *memory[INDEX_MEMORY_TIERS];
    struct spool file;
};

struct indexed {
    struct piece_ref ref;
    uint32_t size; /* uncompressed */
};

/* Looks up piece->ref.digest, and fills in the rest. ref.length is 0 if it is not there. */
bool piece_index_find(struct piece_index *index, enum index_kind kind, struct indexed *piece,
                      struct error *err);

/* Its digest must not be there yet. */
bool piece_index_add(struct piece_index *index, enum index_kind kind, const struct indexed *piece,
                     struct error *err);
void piece_index_free(struct piece_index *index);
