/* Objects that are named by the digest of their bytes, at TENANT/SHELF/HEX. Whoever reads one to
 * its end learns whether it is damaged. */
#pragma once

#include "lib/store/store.h"

/* Clients may read and write the first shelf. The second holds what the skill catalog points to. */
#define SHELF_BLOBS "blobs"
#define SHELF_SKILLS "skills"

struct shelf {
    struct store *store;
    const char *tenant;
    const char *name;
};

struct blob_reader {
    struct object *object;
    struct digest id;
    struct hasher hasher;
    int64_t offset;
    char *block;
};

#define AUTO_BLOB CLEANUP(blob_close)

char *blob_key(struct shelf shelf, const char *id);

/* Opens a spool from which a blob can be made. */
bool blob_begin(struct shelf shelf, struct spool *spool, struct error *err);
bool blob_commit(struct shelf shelf, struct spool *spool, struct digest *id, struct error *err);
bool blob_put(struct shelf shelf, struct bytes data, struct digest *id, struct error *err);

/* Skills' objects come through the store's cache, if it has one, and may then be DAMAGED here. */
bool blob_open(struct blob_reader *reader, struct shelf shelf, const char *id, struct error *err);

/* In place of its end, the source of a blob whose bytes do not match its id fails with DAMAGED. */
struct source blob_source(struct blob_reader *reader);
bool blob_copy(struct blob_reader *reader, struct sink sink, struct error *err);
void blob_close(struct blob_reader *reader);
