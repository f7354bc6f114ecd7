/* Collects a tenant's packs and pins, in rounds of one batch each.
 *
 * A round lists its batch before it marks. A session record names its log before anything is
 * written to it, so a listed object either belongs to a commit that the marking has seen, is beyond
 * the last entry that it saw and so in flight, or is of a log that has been closed. A commit refers
 * only to its own pieces, its parent's and a pin's, so what a marking has missed is garbage for
 * good. No step depends on the age of an object. */
#include "lib/util/path.h"
#include "worker/snapshot/gc/batch.h"
#include "worker/snapshot/gc/private.h"

#define VISITED_SLOTS ((size_t)1 << 19)
#define WHOLE_HISTORY UINT32_MAX /* as an offset: the entry, and all before it in its history */

struct location {
    struct pack_id pack;
    uint32_t offset;
};

struct round {
    struct gc *gc;
    const struct repo *repo;
    struct batch batch;

    /* The nodes whose descendants are marked. A newcomer evicts the one in its slot, which is then
     * merely read again. */
    struct location *visited;
    bool has_removed_pins;
};

static void round_free(struct round *round)
{
    batch_free(&round->batch);
    free(round->visited);
}

/* Notes the location, and returns whether it is new. */
static bool visit_location(struct round *round, struct pack_id pack, uint32_t offset)
{
    uint64_t hash = gc_hash(gc_hash(pack.log ^ pack.seq) ^ ((uint64_t)pack.part << 32 | offset));
    struct location *slot = &round->visited[hash % VISITED_SLOTS];
    if (slot->pack.log == pack.log && slot->pack.seq == pack.seq && slot->pack.part == pack.part &&
        slot->offset == offset)
        return false;
    *slot = (struct location){.pack = pack, .offset = offset};
    return true;
}

static void forget_visited(void *arg)
{
    struct round *round = arg;
    free(round->visited);
    round->visited = mem_alloc(VISITED_SLOTS * sizeof *round->visited);
}

static enum piece_step mark_piece(void *arg, const struct piece_ref *ref, bool is_node,
                                  struct error *err)
{
    (void)err;
    struct round *round = arg;
    batch_mark_piece(&round->batch, ref);
    return is_node && visit_location(round, ref->pack, ref->offset) ? PIECE_ENTER : PIECE_SKIP;
}

static enum root_step mark_root(void *arg, const struct root *root, struct error *err)
{
    struct round *round = arg;
    const struct snapshot *snapshot = root->snapshot;
    if (root->is_in_history) {
        if (!visit_location(round, snapshot->entry, WHOLE_HISTORY))
            return ROOT_SKIP;
        batch_mark_entry(&round->batch, snapshot->entry);
    }
    struct piece_visitor visitor = {.visit = mark_piece, .arg = round};
    return file_tree_each_piece(round->repo, &snapshot->tree, visitor, err) ? ROOT_CONTINUE
                                                                            : ROOT_FAIL;
}

static void mark_log(void *arg, struct open_log log)
{
    batch_mark_log(&((struct round *)arg)->batch, log);
}

static bool is_spent_pin(void *arg, const char *key)
{
    return batch_has_spent_pin(&((struct round *)arg)->batch, key);
}

/* Marks add up, so a second marking reads only the records, names and pins, and what is new. */
static bool mark(struct round *round, struct error *err)
{
    struct root_visitor visitor = {.visit = mark_root,
                                   .on_log = mark_log,
                                   .skips_pin = is_spent_pin,
                                   .on_abandon = forget_visited,
                                   .arg = round};
    return roots_visit(round->gc, round->repo, visitor, err);
}

static bool is_unused(const struct batch_item *pack)
{
    return !pack->is_whole && !pack->keeps_header && !pack->marked_pieces;
}

/* False if that is clear without reading it. */
static bool may_be_partly_used(const struct batch_item *pack)
{
    return !pack->is_whole && !is_unused(pack) &&
           pack->size != pack_size_for(pack->marked_pieces, pack->marked_bytes);
}

struct marked_pack {
    const struct batch *batch;
    const struct batch_item *pack;
};

static bool keeps_piece(void *arg, uint32_t offset)
{
    const struct marked_pack *self = arg;
    return batch_is_marked(self->batch, self->pack, offset);
}

/* A damaged pack is reported, and frees nothing. */
static bool prune(struct round *round, const struct batch_item *pack, bool dry_run,
                  struct gc_totals *freed, struct error *err)
{
    struct marked_pack marked = {.batch = &round->batch, .pack = pack};
    struct pack_pruning pruning = {.keeps_header = pack->keeps_header,
                                   .keeps_piece = keeps_piece,
                                   .arg = &marked,
                                   .dry_run = dry_run};
    if (pack_prune(round->repo, pack->id, &pruning, err)) {
        freed->count += pruning.is_removed;
        freed->bytes += pruning.freed_bytes;
        return true;
    }
    return err->code == ERROR_DAMAGED && gc_report(round->gc, round->repo->tenant, "packs", err);
}

/* Sets *has_garbage if the batch has anything to remove. */
static bool condemn(struct round *round, bool *has_garbage, struct error *err)
{
    const struct batch *batch = &round->batch;
    for (size_t i = 0; i < batch->pins.count; i++)
        if (!batch->pins.items[i].is_whole)
            *has_garbage = true;
    for (size_t i = 0; i < batch->packs.count; i++) {
        struct batch_item *pack = &batch->packs.items[i];
        struct gc_totals freed = {0};
        if (may_be_partly_used(pack) && !prune(round, pack, true, &freed, err))
            return false;
        pack->is_condemned = is_unused(pack) || freed.bytes > 0;
        if (pack->is_condemned)
            *has_garbage = true;
    }
    return true;
}

static bool remove_object(struct round *round, const char *key, int64_t size, struct error *err)
{
    struct gc *gc = round->gc;
    if (!gc->may_continue(gc->arg, err) || !(gc->dry_run || store_remove(gc->store, key, err)))
        return false;
    gc->removed[GC_SNAPSHOTS].count++;
    gc->removed[GC_SNAPSHOTS].bytes += size;
    return true;
}

/* No owner writes to a directory that this empties, as an open log keeps its latest entries. */
static bool remove_pack(struct round *round, const struct batch_item *pack, struct error *err)
{
    AUTO_FREE char *key = pack_key(round->repo->tenant, pack->id);
    AUTO_FREE char *shard = path_parent(key);
    AUTO_FREE char *log = path_parent(shard);
    if (!remove_object(round, key, pack->size, err))
        return false;
    if (!round->gc->dry_run && store_remove_empty_dir(round->repo->store, shard))
        store_remove_empty_dir(round->repo->store, log);
    return true;
}

/* Removals come first, since a rewrite needs room on the disk. */
static bool sweep(struct round *round, struct error *err)
{
    struct gc *gc = round->gc;
    const struct batch *batch = &round->batch;
    if (!gc->dry_run && !roots_begin_sweep(gc, round->repo->tenant, err))
        return false;
    for (size_t i = 0; i < batch->pins.count; i++) {
        const struct batch_item *pin = &batch->pins.items[i];
        if (pin->is_whole)
            continue;
        if (!remove_object(round, pin->pin_key, pin->size, err))
            return false;
        round->has_removed_pins = !gc->dry_run;
    }
    for (size_t i = 0; i < batch->packs.count; i++)
        if (is_unused(&batch->packs.items[i]) && !remove_pack(round, &batch->packs.items[i], err))
            return false;
    for (size_t i = 0; i < batch->packs.count; i++) {
        const struct batch_item *pack = &batch->packs.items[i];
        if (pack->is_condemned && may_be_partly_used(pack) &&
            !prune(round, pack, gc->dry_run, &gc->removed[GC_SNAPSHOTS], err))
            return false;
    }
    return true;
}

static bool run_round(struct round *round, struct pack_id after, struct error *err)
{
    if (!batch_list(&round->batch, round->repo, after, err))
        return false;
    if (!round->batch.packs.count && !round->batch.pins.count)
        return true;
    forget_visited(round);
    bool has_garbage = false;
    if (!mark(round, err) || !condemn(round, &has_garbage, err))
        return false;
    return !has_garbage || (mark(round, err) && sweep(round, err));
}

bool gc_collect_packs(struct gc *gc, const struct repo *repo, struct error *err)
{
    for (struct pack_id after = {0};;) {
        CLEANUP(round_free) struct round round = {.gc = gc, .repo = repo};
        const struct batch *batch = &round.batch;
        if (!run_round(&round, after, err))
            return false;
        if (batch->has_more_pins && round.has_removed_pins)
            continue; /* the pins that did not fit were taken to be in flight */
        if (!batch->has_more_packs)
            return true;
        after = batch->packs.items[batch->packs.count - 1].id;
    }
}
