/* Content-addressed objects, at TENANT/DIR/HEX. Reading one to its end verifies its digest. */
#pragma once

#include "lib/store/store.h"

/* Clients may read and write the first directory. The second holds the skill catalog's objects. */
#define BLOB_DIR_BLOBS "blobs"
#define BLOB_DIR_SKILLS "skills"

struct blob_dir {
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

char *blob_key(struct blob_dir blob_dir, const char *id);

/* Opens a spool for blob_commit. */
bool blob_begin(struct blob_dir blob_dir, struct spool *spool, struct error *err);
bool blob_commit(struct blob_dir blob_dir, struct spool *spool, struct digest *id,
                 struct error *err);
bool blob_put(struct blob_dir blob_dir, struct bytes data, struct digest *id, struct error *err);

/* Skills' objects are read through the store's cache, if any, so this can fail with DAMAGED. */
bool blob_open(struct blob_reader *reader, struct blob_dir blob_dir, const char *id,
               struct error *err);

/* If the bytes do not match the id, the source fails with DAMAGED instead of reporting the end. */
struct source blob_source(struct blob_reader *reader);
bool blob_copy(struct blob_reader *reader, struct sink sink, struct error *err);
void blob_close(struct blob_reader *reader);
