/* Open addressing. A table that is full stays as it is, and a larger one, the next *tier*, takes
 * what follows, so nothing is ever rehashed. */
#include "worker/snapshot/tree/piece_index.h"

#include <assert.h>
#include <string.h>

#include "lib/util/token.h"
#include "worker/snapshot/tree/scratch.h"

#define BUCKET_SLOTS 8 /* read from the file at once */

static const unsigned bits_of_tier[INDEX_TIERS] = {6, 11, 15, 19, 22, 25};

struct index_slot {
    unsigned char digest[DIGEST_BYTES];
    struct pack_id pack;
    uint32_t offset;
    uint32_t length;
    uint32_t size;
    uint8_t level;
    uint8_t kind; /* 0 if the slot is free */
};

static size_t slots_of(size_t tier)
{
    assert(tier < INDEX_TIERS);
    return (size_t)1 << bits_of_tier[tier];
}

static int64_t file_offset(size_t tier, size_t position)
{
    for (size_t earlier = INDEX_MEMORY_TIERS; earlier < tier; earlier++)
        position += slots_of(earlier);
    return (int64_t)(position * sizeof(struct index_slot));
}

/* Finds the key's slot, or the free one where it belongs. The salt keeps a guest from choosing
 * chunks that collide. */
static bool probe(struct piece_index *index, size_t tier, enum index_kind kind,
                  const unsigned char *digest, struct index_slot *slot, size_t *position,
                  struct error *err)
{
    uint64_t hash;
    memcpy(&hash, digest, sizeof hash);
    size_t start = (hash * index->salt >> (64 - bits_of_tier[tier])) / BUCKET_SLOTS * BUCKET_SLOTS;
    for (;; start = (start + BUCKET_SLOTS) % slots_of(tier)) {
        struct index_slot copy[BUCKET_SLOTS];
        const struct index_slot *bucket = copy;
        if (tier < INDEX_MEMORY_TIERS)
            bucket = index->memory[tier] + start;
        else if (!scratch_file_read(&index->file, file_offset(tier, start), copy, sizeof copy, err))
            return false;
        for (size_t i = 0; i < BUCKET_SLOTS; i++) {
            if (!bucket[i].kind ||
                (bucket[i].kind == kind && memcmp(bucket[i].digest, digest, DIGEST_BYTES) == 0)) {
                *slot = bucket[i];
                *position = start + i;
                return true;
            }
        }
    }
}

bool piece_index_find(struct piece_index *index, enum index_kind kind, struct indexed *piece,
                      struct error *err)
{
    struct index_slot slot = {0};
    size_t position;
    for (size_t tier = 0; index->count && tier <= index->last_tier && !slot.kind; tier++)
        if (!probe(index, tier, kind, piece->ref.digest, &slot, &position, err))
            return false;
    piece->ref.pack = slot.pack;
    piece->ref.offset = slot.offset;
    piece->ref.length = slot.length;
    piece->ref.level = slot.level;
    piece->size = slot.size;
    return true;
}

static bool make_room(struct piece_index *index, struct error *err)
{
    if (!index->salt)
        index->salt = token_number() | 1;
    if (index->count == slots_of(index->last_tier) / 4 * 3) {
        if (index->last_tier == INDEX_TIERS - 1)
            return error_set(err, ERROR_TOO_LARGE, "the files have over %zu chunks", index->count);
        index->last_tier++;
        index->count = 0;
    }
    size_t tier = index->last_tier;
    if (tier >= INDEX_MEMORY_TIERS)
        return scratch_file_open(&index->file, index->store, err);
    if (!index->memory[tier])
        index->memory[tier] = mem_alloc(slots_of(tier) * sizeof(struct index_slot));
    return true;
}

bool piece_index_add(struct piece_index *index, enum index_kind kind, const struct indexed *piece,
                     struct error *err)
{
    const struct piece_ref *ref = &piece->ref;
    struct index_slot slot;
    size_t position;
    if (!make_room(index, err) ||
        !probe(index, index->last_tier, kind, ref->digest, &slot, &position, err))
        return false;
    memcpy(slot.digest, ref->digest, DIGEST_BYTES);
    slot.pack = ref->pack;
    slot.offset = ref->offset;
    slot.length = ref->length;
    slot.level = ref->level;
    slot.size = piece->size;
    slot.kind = (uint8_t)kind;
    index->count++;
    if (index->last_tier >= INDEX_MEMORY_TIERS)
        return scratch_file_write(&index->file, file_offset(index->last_tier, position),
                                  (struct bytes){(char *)&slot, sizeof slot}, err);
    index->memory[index->last_tier][position] = slot;
    return true;
}

void piece_index_free(struct piece_index *index)
{
    for (size_t tier = 0; tier < INDEX_MEMORY_TIERS; tier++)
        free(index->memory[tier]);
    spool_free(&index->file);
    *index = (struct piece_index){.store = index->store};
}
