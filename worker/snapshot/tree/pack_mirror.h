/* Local copies of the remote packs that one reader keeps returning to. Files need not have been
 * saved in the order in which they are read, and this bounds the requests for a pack in any order.
 */
#pragma once

#include "lib/util/map.h"
#include "worker/snapshot/tree/pack.h"

/* Zero-initialise it. */
struct pack_mirror {
    struct map packs; /* by key */
    struct spool file;
    int64_t size;
    bool has_failed; /* the local disk, which it then does without */
};

bool pack_mirror_has(const struct pack_mirror *mirror, const char *key);

/* As store_read_range for a range with an offset. A copy may be older than the store's object. */
bool pack_mirror_read(struct pack_mirror *mirror, struct store *store, const char *key,
                      struct store_range range, struct buf *out, struct error *err);
void pack_mirror_forget(struct pack_mirror *mirror, const char *key);
void pack_mirror_free(struct pack_mirror *mirror);
