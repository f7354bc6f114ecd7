/* Writes the pieces of one commit. The first go into its log entry. The others go into packs, with
 * chunks and nodes apart, and one pack is uploaded while the next fills. */
#pragma once

#include <pthread.h>

#include "worker/snapshot/tree/pack_format.h"
#include "worker/snapshot/tree/pack_reader.h"

struct open_pack {
    uint32_t part;
    struct buf data;
    struct pack_table table;
};

/* While `is_running`, only the thread may use `data`, `is_stored` and `error`. */
struct pack_upload {
    bool is_running;
    pthread_t thread;
    struct store *store;
    char *key;
    struct buf data;
    bool is_stored;
    struct error error;
};

/* Set the first three, and zero the rest. */
struct pack_writer {
    const struct repo *repo;
    struct pack_id entry_id;
    uint8_t entry_level; /* of the pieces in the entry; all others have the last level */
    struct piece_codec codec;
    int64_t added_bytes;
    struct open_pack entry;
    struct open_pack packs[PIECE_NODE + 1];
    uint32_t first_part; /* random; the others follow it */
    uint32_t part_count;
    struct pack_upload upload;
};

/* The caller has set ref->digest, and this sets the rest. */
bool pack_writer_add(struct pack_writer *writer, enum piece_kind kind, struct bytes data,
                     struct piece_ref *ref, struct error *err);

/* Stores all but the entry, and waits until that is done. */
bool pack_writer_flush(struct pack_writer *writer, struct error *err);

/* Appends the entry's object. */
void pack_writer_make_entry(struct pack_writer *writer, struct bytes header, struct buf *out);

/* Forgets all pieces, and tries to remove the packs that were stored. */
void pack_writer_discard(struct pack_writer *writer);
void pack_writer_free(struct pack_writer *writer);
