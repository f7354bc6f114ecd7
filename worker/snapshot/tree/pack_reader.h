/* Reads the pieces that one operation needs. It reads ahead, and keeps what it has read of the
 * latest packs, so that a walk of a tree takes few requests. */
#pragma once

#include "worker/snapshot/tree/pack_mirror.h"
#include "worker/snapshot/tree/piece.h"
#include "worker/snapshot/tree/scratch.h"

/* Set the first two, and zero the rest. */
struct pack_reader {
    const struct repo *repo;
    struct scratch *scratch; /* for temporary pieces, or NULL */
    struct piece_codec codec;
    struct pack_mirror mirror;
    struct pack_window *windows; /* the most recently used first */
    struct pruned_pack *pruned;  /* likewise */
    int64_t chunk_bytes;         /* read so far */
};

#define AUTO_PACK_READER CLEANUP(pack_reader_free)

enum piece_kind { PIECE_CHUNK, PIECE_NODE };

/* As pack_read_piece, but it uses the repo's cache. */
bool pack_reader_read(struct pack_reader *reader, const struct piece_ref *ref, enum piece_kind kind,
                      struct buf *out, struct error *err);
void pack_reader_free(struct pack_reader *reader);
