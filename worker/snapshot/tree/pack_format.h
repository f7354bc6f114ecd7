/* The layout of a pack: its pieces, their table, a header and a trailer. The pieces come first, so
 * that their offsets are known before the header that refers to them is. */
#pragma once

#include "worker/snapshot/tree/pack.h"

#define MAX_PACK_BYTES ((size_t)(48 * MIB))
#define MAX_PACK_PIECES 65536
#define MAX_HEADER_BYTES ((size_t)(32 * MIB)) /* uncompressed */

struct pack_row {
    uint32_t offset; /* as in references */
    uint32_t length;
    uint32_t position; /* where it is now: less than `offset` once earlier pieces are pruned */
};

/* Zero-initialise it. */
struct pack_table {
    struct pack_row *rows; /* ordered by offset */
    size_t count;
};

#define AUTO_PACK_TABLE CLEANUP(pack_table_free)

/* Adds a row for a piece that follows the last. */
void pack_table_add(struct pack_table *table, uint32_t offset, uint32_t length);
const struct pack_row *pack_table_find(const struct pack_table *table, uint32_t offset);
void pack_table_free(struct pack_table *table);

/* Appends all that follows the pieces. `header` is compressed, or empty for none. */
void pack_append_tail(struct buf *out, const struct pack_table *table, struct bytes header);

/* The end of a stored pack. Zero-initialise it. */
struct pack_tail {
    struct buf data; /* the last bytes of the object */
    int64_t pack_size;
    struct bytes rows; /* these point into `data`, or to the trailer's digest of it */
    struct bytes header;
    const unsigned char *rows_digest;
    const unsigned char *header_digest;
};

#define AUTO_PACK_TAIL CLEANUP(pack_tail_free)

enum pack_part {
    PACK_HEADER,
    PACK_TABLE, /* and the header */
    PACK_WHOLE,
};

/* Reads at least that much, as a rule in one request. NOT_FOUND or DAMAGED. */
bool pack_tail_read(struct pack_tail *tail, const struct repo *repo, struct pack_id id,
                    enum pack_part part, struct error *err);

/* False if the table is corrupt. */
bool pack_tail_parse_table(const struct pack_tail *tail, struct pack_table *table);
void pack_tail_free(struct pack_tail *tail);

/* Fails with DAMAGED, and a message that has the pack's key followed by `fault`. */
bool pack_fail_damaged(const struct repo *repo, struct pack_id id, const char *fault,
                       struct error *err);
