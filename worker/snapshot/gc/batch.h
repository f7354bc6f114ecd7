/* The packs and pins that one round of a collection decides on, with the marks on their pieces. Its
 * memory is bounded: packs that do not fit, or whose marks do not, are left to the next round. */
#pragma once

#include "worker/snapshot/gc/roots.h"

struct batch_item {
    struct pack_id id; /* a pin's is that of its destination */
    int64_t size;
    char *pin_key; /* NULL for a pack */
    int64_t marked_bytes;
    uint32_t marked_pieces;
    bool is_whole; /* it stays as it is, whatever is marked */
    bool keeps_header;
    bool is_condemned;
};

struct batch_items {
    struct batch_item *items; /* sorted by id */
    size_t count;
};

struct batch {
    struct batch_items packs;
    struct batch_items pins;
    bool has_more_packs; /* after the last of `packs` */
    bool has_more_pins;

    /* A hash set with open addressing; see mark_of in batch.c. */
    uint64_t *marks;
    size_t mark_slots;
    size_t mark_count;
};

#define AUTO_BATCH CLEANUP(batch_free)

/* Blocks. Fills a zeroed batch with the first packs after `after`, and with pins. */
bool batch_list(struct batch *batch, const struct repo *repo, struct pack_id after,
                struct error *err);
void batch_free(struct batch *batch);

/* These three ignore what is not in the batch. Marking may shorten `packs`. */
void batch_mark_piece(struct batch *batch, const struct piece_ref *ref);
void batch_mark_entry(struct batch *batch, struct pack_id entry); /* whole */
void batch_mark_log(struct batch *batch, struct open_log log);    /* headers; what is in flight */

bool batch_is_marked(const struct batch *batch, const struct batch_item *pack, uint32_t offset);

/* Whether the batch has this pin, and no log has claimed it as in flight. */
bool batch_has_spent_pin(const struct batch *batch, const char *key);
