#include "worker/snapshot/tree/node.h"

#include <string.h>

#include "worker/snapshot/tree/pack_format.h"

#define MAX_NODE_BYTES (16 * KIB)

void node_insert(struct node *node, size_t index, struct item *item, struct arena *arena)
{
    const size_t slot_bytes = sizeof(struct item *);
    if (node->count == node->capacity) {
        node->capacity = MAX(4 * node->capacity, 4);
        struct item **items = arena_alloc(arena, node->capacity * slot_bytes);
        node->items = node->count ? memcpy(items, node->items, node->count * slot_bytes) : items;
    }
    memmove(&node->items[index + 1], &node->items[index], (node->count - index) * slot_bytes);
    node->items[index] = item;
    node->count++;
}

void node_remove(struct node *node, size_t index)
{
    node->count--;
    memmove(&node->items[index], &node->items[index + 1],
            (node->count - index) * sizeof(struct item *));
}

size_t node_search(const struct node *node, const char *name)
{
    size_t low = 0;
    for (size_t high = node->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(node->items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t node_search_branch(const struct node *node, const char *name)
{
    size_t index = node_search(node, name);
    bool is_first_name = index < node->count && strcmp(node->items[index]->name, name) == 0;
    return is_first_name || !index ? index : index - 1;
}

static bool holds_extents(const struct item *parent)
{
    return parent->kind == ITEM_FILE || parent->kind == ITEM_PAGE;
}

static bool may_be_below(const struct item *item, const struct item *parent)
{
    if (parent->kind == ITEM_TOP)
        return item->kind == ITEM_ROOT;
    if (parent->height)
        return item->kind == (holds_extents(parent) ? ITEM_PAGE : ITEM_BRANCH) &&
               item->height == parent->height - 1;
    return holds_extents(parent) ? item->kind == ITEM_CHUNK || item->kind == ITEM_HOLE
                                 : item_is_entry(item);
}

static bool matches_parent(const struct node *node, const struct item *parent)
{
    struct totals totals = {0};
    int64_t size = 0;
    for (size_t i = 0; i < node->count; i++) {
        const struct item *item = node->items[i];
        bool is_in_order = holds_extents(parent)
                               ? !__builtin_add_overflow(size, item->body.size, &size)
                               : !i || strcmp(node->items[i - 1]->name, item->name) < 0;
        if (!is_in_order || !may_be_below(item, parent))
            return false;
        totals_add_item(&totals, item);
    }
    if (parent->kind == ITEM_TOP)
        return totals.path_bytes <= MAX_CHANGE_PATH + 1;
    return node->count && size == parent->body.size &&
           memcmp(&totals, &parent->below, sizeof totals) == 0;
}

static bool decode(struct node *node, struct bytes data, bool is_temporary, struct arena *arena)
{
    struct decoder decoder = {{arena_copy(arena, data), data.len}};
    size_t count = decode_varint(&decoder, MAX_NODE_ITEMS);
    struct item *items = arena_alloc(arena, count * sizeof *items);
    node->items = arena_alloc(arena, count * sizeof(struct item *));
    node->capacity = count;
    for (; node->count < count && !decoder.is_malformed; node->count++) {
        struct item *item = node->items[node->count] = &items[node->count];
        item_decode(&decoder, item);
        if (piece_is_temporary(&item->xattrs.ref) ||
            (piece_is_temporary(&item->body.ref) && !is_temporary))
            return false;
    }
    return !decoder.is_malformed && !decoder.rest.len;
}

struct node *node_load(struct pack_reader *reader, const struct item *parent, struct arena *arena,
                       struct error *err)
{
    struct node *node = arena_alloc(arena, sizeof *node);
    if (!parent->has_node)
        return node;
    const struct piece_ref *ref = &parent->body.ref;
    AUTO_BUF struct buf data = {0};
    if (!pack_reader_read(reader, ref, PIECE_NODE, &data, err))
        return NULL;
    node->height = parent->height;
    if (data.len <= MAX_NODE_BYTES &&
        decode(node, buf_bytes(&data), piece_is_temporary(ref), arena) &&
        matches_parent(node, parent))
        return node;
    pack_fail_damaged(reader->repo, ref->pack, "has a malformed node", err);
    return NULL;
}

uint8_t node_encode(const struct node *node, struct item *parent, struct buf *out)
{
    uint8_t level = COMPACTION_LEVELS;
    parent->has_node = true;
    parent->height = node->height;
    parent->below = (struct totals){0};
    encode_varint(out, node->count);
    for (size_t i = 0; i < node->count; i++) {
        const struct item *item = node->items[i];
        item_encode(out, item);
        totals_add_item(&parent->below, item);
        if (item->body.ref.length)
            level = MIN(level, item->body.ref.level);
        if (item->xattrs.ref.length)
            level = MIN(level, item->xattrs.ref.level);
    }
    return level;
}

bool value_read(struct pack_reader *reader, const struct value *value, struct buf *out,
                struct error *err)
{
    if (!value->ref.length) {
        buf_add(out, value->data, (size_t)value->size);
        return true;
    }
    size_t before = out->len;
    return pack_reader_read(reader, &value->ref, PIECE_CHUNK, out, err) &&
           ((int64_t)(out->len - before) == value->size ||
            pack_fail_damaged(reader->repo, value->ref.pack, "has a chunk of a wrong size", err));
}

bool node_stack_push(struct node_stack *stack, struct pack_reader *reader,
                     const struct item *parent, struct error *err)
{
    struct node_frame frame = {0};
    frame.node = node_load(reader, parent, &frame.arena, err);
    if (!frame.node) {
        arena_free(&frame.arena);
        return false;
    }
    stack->frames = mem_grow(stack->frames, stack->depth, sizeof frame);
    stack->frames[stack->depth++] = frame;
    return true;
}

void node_stack_pop(struct node_stack *stack)
{
    arena_free(&stack->frames[--stack->depth].arena);
}

struct node_frame *node_stack_top(const struct node_stack *stack)
{
    return &stack->frames[stack->depth - 1];
}

struct item *node_stack_last(const struct node_stack *stack)
{
    const struct node_frame *frame = node_stack_top(stack);
    return frame->node->items[frame->next - 1];
}

struct item *node_stack_peek(struct node_stack *stack)
{
    for (; stack->depth; node_stack_pop(stack)) {
        const struct node_frame *frame = node_stack_top(stack);
        if (frame->next < frame->node->count)
            return frame->node->items[frame->next];
    }
    return NULL;
}

struct item *node_stack_take(struct node_stack *stack)
{
    struct item *item = node_stack_peek(stack);
    if (item)
        node_stack_top(stack)->next++;
    return item;
}

void node_stack_free(struct node_stack *stack)
{
    while (stack->depth)
        node_stack_pop(stack);
    free(STEAL(stack->frames));
}
