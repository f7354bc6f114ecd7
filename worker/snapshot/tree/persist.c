#include "worker/snapshot/tree/persist.h"

#include "worker/snapshot/tree/memo.h"

#define MAX_LOOSE_PACKS 64
#define MAX_LOOSE_BYTES (8 * MIB)

struct persisting {
    struct pack_reader *reader;
    struct pack_writer *writer;
    struct item top;
    struct node_stack stack;

    /* What has been written, so that what several entries share is written once. */
    struct piece_index chunks;
    struct memo files; /* from the old reference of a list of extents to the new item */
};

static void persisting_free(struct persisting *self)
{
    node_stack_free(&self->stack);
    piece_index_free(&self->chunks);
    memo_free(&self->files);
}

uint8_t persist_choose_level(const struct file_tree *base)
{
    uint8_t level = COMPACTION_LEVELS;
    while (level && base->loose[level - 1].packs < MAX_LOOSE_PACKS &&
           base->loose[level - 1].bytes < MAX_LOOSE_BYTES)
        level--;
    return level;
}

/* A node's reference has the lowest level below it, so this also tells whether to look there. */
static bool must_move(const struct persisting *self, const struct piece_ref *ref)
{
    return piece_is_temporary(ref) || (ref->length && ref->level < self->writer->entry_level);
}

static bool move_chunk(struct persisting *self, struct value *chunk, struct error *err)
{
    if (!must_move(self, &chunk->ref))
        return true;
    struct indexed moved = {chunk->ref};
    AUTO_BUF struct buf data = {0};
    if (!piece_index_find(&self->chunks, INDEX_CHUNK, &moved, err))
        return false;
    if (!moved.ref.length &&
        !(value_read(self->reader, chunk, &data, err) &&
          pack_writer_add(self->writer, PIECE_CHUNK, buf_bytes(&data), &moved.ref, err) &&
          piece_index_add(&self->chunks, INDEX_CHUNK, &moved, err)))
        return false;
    chunk->ref = moved.ref;
    return true;
}

static bool recall_file(struct persisting *self, struct item *file, struct error *err)
{
    AUTO_BUF struct buf key = {0};
    AUTO_BUF struct buf value = {0};
    piece_ref_encode(&key, &file->body.ref);
    if (!memo_get(&self->files, buf_bytes(&key), &value, err))
        return false;
    if (value.len) {
        struct item moved = {0};
        item_decode(&(struct decoder){buf_bytes(&value)}, &moved);
        file->body = moved.body;
        file->below = moved.below;
    }
    return true;
}

static bool remember_file(struct persisting *self, const struct piece_ref *old,
                          const struct item *file, struct error *err)
{
    AUTO_BUF struct buf key = {0};
    AUTO_BUF struct buf value = {0};
    piece_ref_encode(&key, old);
    item_encode(&value, file);
    return memo_put(&self->files, buf_bytes(&key), buf_bytes(&value), err);
}

static bool visit_item(struct persisting *self, struct item *item, struct error *err)
{
    if (!move_chunk(self, &item->xattrs, err))
        return false;
    if (!item->has_node)
        return move_chunk(self, &item->body, err);
    if (item->kind == ITEM_FILE && must_move(self, &item->body.ref) &&
        !recall_file(self, item, err))
        return false;
    return !must_move(self, &item->body.ref) ||
           node_stack_push(&self->stack, self->reader, item, err);
}

/* Writes the top frame's node, whose items have all been visited. */
static bool finish_node(struct persisting *self, struct error *err)
{
    const struct node_frame *frame = node_stack_top(&self->stack);
    struct item *parent =
        self->stack.depth > 1 ? frame[-1].node->items[frame[-1].next - 1] : &self->top;
    struct piece_ref old = parent->body.ref;
    struct piece_ref *ref = &parent->body.ref;
    AUTO_BUF struct buf data = {0};
    uint8_t level = node_encode(frame->node, parent, &data);
    node_stack_pop(&self->stack);
    piece_hash(&self->writer->codec, buf_bytes(&data), ref->digest);
    if (!pack_writer_add(self->writer, PIECE_NODE, buf_bytes(&data), ref, err))
        return false;
    ref->level = MIN(ref->level, level);
    return (parent->kind != ITEM_FILE || remember_file(self, &old, parent, err)) &&
           repo_report_progress(self->reader->repo, err);
}

static void count_loose(struct file_tree *tree, const struct file_tree *base,
                        const struct pack_writer *writer)
{
    uint8_t entry_level = writer->entry_level;
    for (size_t level = entry_level; level < COMPACTION_LEVELS; level++)
        tree->loose[level] = base->loose[level];
    if (entry_level < COMPACTION_LEVELS) {
        tree->loose[entry_level].packs++;
        tree->loose[entry_level].bytes += (int64_t)writer->entry.data.len;
    }
}

bool persist_tree(struct pack_reader *reader, struct pack_writer *writer,
                  const struct file_tree *base, struct item top, struct file_tree *tree,
                  struct error *err)
{
    struct store *store = reader->repo->store;
    CLEANUP(persisting_free)
    struct persisting self = {reader, writer, top, .chunks.store = store,
                              .files = memo_make(store)};
    if (!visit_item(&self, &self.top, err))
        return false;
    while (self.stack.depth) {
        struct node_frame *frame = node_stack_top(&self.stack);
        bool is_done = frame->next == frame->node->count
                           ? finish_node(&self, err)
                           : visit_item(&self, frame->node->items[frame->next++], err);
        if (!is_done)
            return false;
    }
    struct totals totals = {0};
    totals_add_item(&totals, &self.top);
    *tree = (struct file_tree){.root = self.top.body.ref,
                               .entries = totals.entries,
                               .bytes = totals.bytes,
                               .disk_bytes = totals.disk_bytes,
                               .stored_bytes = totals.stored_bytes};
    count_loose(tree, base, writer);
    return true;
}
