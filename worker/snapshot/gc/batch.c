#include "worker/snapshot/gc/batch.h"

#include "lib/util/fault.h"
#include "lib/util/text.h"
#include "worker/snapshot/gc/private.h"
#include "worker/snapshot/pins.h"

#define BATCH_LIMIT(usual, small) ((size_t)(SWITCHED_OFF("gc_large_batches") ? (small) : (usual)))
#define MAX_PACKS BATCH_LIMIT(100000, 8)
#define MAX_PINS BATCH_LIMIT(20000, 2)
#define MAX_MARK_SLOTS BATCH_LIMIT(1 << 21, MIN_MARK_SLOTS)
#define MIN_MARK_SLOTS 64

static int compare_ids(struct pack_id a, struct pack_id b)
{
    if (a.log != b.log)
        return a.log < b.log ? -1 : 1;
    if (a.seq != b.seq)
        return a.seq < b.seq ? -1 : 1;
    return (a.part > b.part) - (a.part < b.part);
}

static int compare_items(const void *a, const void *b)
{
    return compare_ids(((const struct batch_item *)a)->id, ((const struct batch_item *)b)->id);
}

static void sort_items(struct batch_items *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_items);
}

static void add_item(struct batch_items *list, struct batch_item item)
{
    list->items = mem_grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = item;
}

/* The index of the first item that is not before `id`. */
static size_t lower_bound(const struct batch_items *list, struct pack_id id)
{
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_ids(list->items[middle].id, id) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct batch_item *find_pack(const struct batch *batch, struct pack_id id)
{
    size_t at = lower_bound(&batch->packs, id);
    bool is_found = at < batch->packs.count && !compare_ids(batch->packs.items[at].id, id);
    return is_found ? &batch->packs.items[at] : NULL;
}

struct listing {
    struct batch *batch;
    const struct repo *repo;
    struct pack_id after;
    struct pack_id end; /* the first pack that was left out, if batch->has_more_packs */
};

/* A store lists in an order of its own, so the lowest ids are selected along the way. */
static void keep_lowest(struct listing *listing)
{
    struct batch *batch = listing->batch;
    sort_items(&batch->packs);
    if (batch->packs.count <= MAX_PACKS)
        return;
    batch->packs.count = MAX_PACKS;
    batch->has_more_packs = true;
    listing->end = batch->packs.items[MAX_PACKS].id;
}

static bool add_pack(void *arg, const struct store_item *item, struct error *err)
{
    struct listing *listing = arg;
    struct batch *batch = listing->batch;
    struct pack_id id;
    if (pack_id_of_key(item->key, &id) && compare_ids(id, listing->after) > 0 &&
        (!batch->has_more_packs || compare_ids(id, listing->end) < 0))
        add_item(&batch->packs, (struct batch_item){.id = id, .size = item->size});
    if (batch->packs.count > MAX_PACKS + MAX_PACKS / 4)
        keep_lowest(listing);
    return listing->repo->on_progress(listing->repo->arg, err);
}

static bool add_pin(void *arg, const struct store_item *item, struct error *err)
{
    struct listing *listing = arg;
    struct batch *batch = listing->batch;
    struct batch_item pin = {.size = item->size};
    if (!pin_destination_of_key(item->key, &pin.id))
        return true;
    if (batch->pins.count < MAX_PINS) {
        pin.pin_key = mem_strdup(item->key);
        add_item(&batch->pins, pin);
    } else {
        batch->has_more_pins = true;
    }
    return listing->repo->on_progress(listing->repo->arg, err);
}

bool batch_list(struct batch *batch, const struct repo *repo, struct pack_id after,
                struct error *err)
{
    struct listing listing = {.batch = batch, .repo = repo, .after = after};
    AUTO_FREE char *logs = mem_printf("%s/" BLOB_DIR_LOGS, repo->tenant);
    AUTO_FREE char *pins = mem_printf("%s/" BLOB_DIR_PINS, repo->tenant);
    batch->mark_slots = MIN_MARK_SLOTS;
    batch->marks = mem_alloc(MIN_MARK_SLOTS * sizeof *batch->marks);
    if (!store_list(repo->store, logs, add_pack, &listing, err) ||
        !store_list(repo->store, pins, add_pin, &listing, err))
        return false;
    keep_lowest(&listing);
    sort_items(&batch->pins);
    return true;
}

void batch_free(struct batch *batch)
{
    for (size_t i = 0; i < batch->pins.count; i++)
        free(batch->pins.items[i].pin_key);
    free(batch->pins.items);
    free(batch->packs.items);
    free(batch->marks);
}

/* The pack's position, counted from 1 so that no mark is 0, and the piece's offset. */
static uint64_t mark_of(const struct batch *batch, const struct batch_item *pack, uint32_t offset)
{
    return (uint64_t)(pack - batch->packs.items + 1) << 32 | offset;
}

/* The slot that has the mark, or else the empty one where it belongs. */
static uint64_t *slot_of(const struct batch *batch, uint64_t mark)
{
    size_t at = gc_hash(mark) % batch->mark_slots;
    while (batch->marks[at] && batch->marks[at] != mark)
        at = (at + 1) % batch->mark_slots;
    return &batch->marks[at];
}

/* Also drops the marks of packs that have left the batch. */
static void rehash(struct batch *batch, size_t slots)
{
    AUTO_FREE uint64_t *old = batch->marks;
    size_t old_slots = batch->mark_slots;
    batch->marks = mem_alloc(slots * sizeof *batch->marks);
    batch->mark_slots = slots;
    batch->mark_count = 0;
    for (size_t i = 0; i < old_slots; i++)
        if (old[i] && old[i] >> 32 <= batch->packs.count) {
            *slot_of(batch, old[i]) = old[i];
            batch->mark_count++;
        }
}

/* Gives up the last packs, with at least a quarter of the marks. The first pack always stays, and
 * the format bounds its pieces. */
static void shed_packs(struct batch *batch)
{
    for (size_t shed = 0; shed < batch->mark_count / 4 && batch->packs.count > 1;)
        shed += batch->packs.items[--batch->packs.count].marked_pieces;
    batch->has_more_packs = true;
    rehash(batch, batch->mark_slots);
}

static bool is_crowded(const struct batch *batch)
{
    return batch->mark_count >= batch->mark_slots / 4 * 3;
}

void batch_mark_piece(struct batch *batch, const struct piece_ref *ref)
{
    struct batch_item *pack = find_pack(batch, ref->pack);
    if (!pack || pack->is_whole || batch_is_marked(batch, pack, ref->offset))
        return;
    uint64_t mark = mark_of(batch, pack, ref->offset);
    *slot_of(batch, mark) = mark;
    batch->mark_count++;
    pack->marked_pieces++;
    pack->marked_bytes += ref->length;
    if (is_crowded(batch) && batch->mark_slots >= MAX_MARK_SLOTS && batch->packs.count > 1)
        shed_packs(batch);
    if (is_crowded(batch))
        rehash(batch, 2 * batch->mark_slots);
}

bool batch_is_marked(const struct batch *batch, const struct batch_item *pack, uint32_t offset)
{
    return *slot_of(batch, mark_of(batch, pack, offset)) != 0;
}

void batch_mark_entry(struct batch *batch, struct pack_id entry)
{
    struct batch_item *pack = find_pack(batch, entry);
    if (pack)
        pack->is_whole = true;
}

static void mark_log_in(struct batch_items *list, struct open_log log)
{
    for (size_t at = lower_bound(list, (struct pack_id){.log = log.id, .seq = log.first});
         at < list->count && list->items[at].id.log == log.id; at++) {
        struct batch_item *item = &list->items[at];
        if (item->id.seq > log.last)
            item->is_whole = true;
        if (!item->id.part)
            item->keeps_header = true;
    }
}

void batch_mark_log(struct batch *batch, struct open_log log)
{
    mark_log_in(&batch->packs, log);
    mark_log_in(&batch->pins, log);
}

bool batch_has_spent_pin(const struct batch *batch, const char *key)
{
    const struct batch_items *pins = &batch->pins;
    struct pack_id id;
    if (!pin_destination_of_key(key, &id))
        return false;
    for (size_t at = lower_bound(pins, id);
         at < pins->count && !compare_ids(pins->items[at].id, id); at++)
        if (text_equal(pins->items[at].pin_key, key))
            return !pins->items[at].is_whole;
    return false;
}
