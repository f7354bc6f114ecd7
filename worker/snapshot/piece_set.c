#include "worker/snapshot/piece_set.h"

#include <string.h>

#define MIN_SLOTS ((size_t)1 << 10)
#define MAX_SLOTS ((size_t)1 << 23) /* 64 MiB, for six million pieces */

uint64_t piece_fingerprint(const char *tenant, const struct piece_ref *ref)
{
    const uint64_t location[] = {ref->pack.log, ref->pack.seq, ref->pack.part, ref->offset,
                                 ref->length};
    AUTO_BUF struct buf identity = {0};
    buf_add(&identity, location, sizeof location);
    buf_add(&identity, ref->digest, sizeof ref->digest);
    buf_add_text(&identity, tenant);
    char hex[17] = {0};
    memcpy(hex, digest_hex(digest_of(buf_bytes(&identity)).text), sizeof hex - 1);
    uint64_t fingerprint = strtoull(hex, NULL, 16);
    return fingerprint ? fingerprint : 1;
}

/* The slot that has the fingerprint, or else the free one where it belongs. */
static uint64_t *find_slot(const struct piece_set *set, uint64_t fingerprint)
{
    size_t i = fingerprint % set->size;
    while (set->slots[i] && set->slots[i] != fingerprint)
        i = (i + 1) % set->size;
    return &set->slots[i];
}

bool piece_set_has(const struct piece_set *set, uint64_t fingerprint)
{
    return set->size && *find_slot(set, fingerprint);
}

static void make_room(struct piece_set *set)
{
    if (set->size == MAX_SLOTS)
        piece_set_free(set);
    struct piece_set grown = {.size = MAX(2 * set->size, MIN_SLOTS), .count = set->count};
    grown.slots = mem_alloc(grown.size * sizeof *grown.slots);
    for (size_t i = 0; i < set->size; i++)
        if (set->slots[i])
            *find_slot(&grown, set->slots[i]) = set->slots[i];
    free(set->slots);
    *set = grown;
}

void piece_set_add(struct piece_set *set, uint64_t fingerprint)
{
    if (set->count >= set->size / 4 * 3)
        make_room(set);
    uint64_t *slot = find_slot(set, fingerprint);
    set->count += !*slot;
    *slot = fingerprint;
}

void piece_set_free(struct piece_set *set)
{
    free(set->slots);
    *set = (struct piece_set){0};
}
