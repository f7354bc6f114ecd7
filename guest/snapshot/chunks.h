/* The chunks of a large file, without its holes. The worker has each of them, so a later version of
 * the file can refer to them instead of sending them again. */
#pragma once

#include "guest/snapshot/restore.h"

#define MIN_CUT_BYTES ((size_t)(32 * KIB))
#define MAX_CUT_BYTES ((size_t)(256 * KIB)) /* a file of up to this size has no list */
#define MAX_LISTED_CHUNKS ((size_t)1 << 19) /* of one file; the rest are sent each time */

struct chunk {
    unsigned char digest[DIGEST_BYTES];
    uint64_t hash; /* of hash.h, which is much quicker to check; or 0 */
    size_t length;
};

/* The versions that have the same content share one list. */
struct chunks {
    size_t references;

    /* During `epoch` of the index: the file of the base that has those which were not sent. */
    const struct entry *source;
    uint64_t epoch;

    bool is_appended; /* they are all of the file, and its latest change was at its end */
    size_t count;
    struct chunk items[];
};

struct chunks *chunks_new(size_t count);
struct chunks *chunks_of_restored(const struct restore_chunk *restored, size_t count);

/* These accept NULL. */
struct chunks *chunks_retain(struct chunks *chunks);
void chunks_release(struct chunks *chunks);

/* The length of the first chunk of `data`, which is the rest of an extent or has MAX_CUT_BYTES. The
 * content chooses the cut, so an insertion moves only the cuts beside it. The mean is 64 KiB. */
size_t chunk_cut(struct bytes data);

void chunk_digest(struct bytes data, unsigned char digest[DIGEST_BYTES]);
