/* A map from bytes to bytes for one operation, in bounded memory. */
#pragma once

#include "worker/snapshot/tree/piece.h"
#include "worker/snapshot/tree/piece_index.h"
#include "worker/snapshot/tree/scratch.h"

struct memo {
    struct piece_index index;
    struct scratch values;
    struct piece_codec codec;
};

#define AUTO_MEMO CLEANUP(memo_free)

struct memo memo_make(struct store *store); /* whose directory for spools it may use */

/* Appends the key's value, or nothing if it has none. */
bool memo_get(struct memo *memo, struct bytes key, struct buf *value, struct error *err);

/* The key must be new, and the value not empty. */
bool memo_put(struct memo *memo, struct bytes key, struct bytes value, struct error *err);
void memo_free(struct memo *memo);
