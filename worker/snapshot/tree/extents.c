#include "worker/snapshot/tree/extents.h"

#include <assert.h>
#include <string.h>

#define MIN_PAGE_ITEMS 8
#define MAX_PAGE_ITEMS 96
#define BOUNDARY_ODDS 24

bool extent_cursor_next(struct extent_cursor *cursor, struct error *err)
{
    const struct item *file = cursor->file;
    const struct item *item = cursor->has_started ? NULL : file;
    cursor->has_started = true;
    cursor->offset += cursor->extent ? cursor->extent->body.size : 0;
    if (item && !file->has_node) {
        cursor->only =
            (struct item){file->body.ref.length ? ITEM_CHUNK : ITEM_HOLE, "", .body = file->body};
        cursor->extent = file->body.size ? &cursor->only : NULL;
        return true;
    }
    do {
        if (item && !node_stack_push(&cursor->stack, cursor->reader, item, err))
            return false;
        item = node_stack_take(&cursor->stack);
    } while (item && item->has_node);
    cursor->extent = item;
    return true;
}

void extent_cursor_free(struct extent_cursor *cursor)
{
    node_stack_free(&cursor->stack);
}

static bool index_value(struct piece_index *index, enum index_kind kind, const struct value *value,
                        bool *is_new, struct error *err)
{
    struct indexed known = {value->ref};
    if (value->ref.length && !piece_index_find(index, kind, &known, err))
        return false;
    *is_new = value->ref.length && !known.ref.length;
    return !*is_new ||
           piece_index_add(index, kind, &(struct indexed){value->ref, (uint32_t)value->size}, err);
}

bool extents_index(struct pack_reader *reader, const struct item *entry, struct piece_index *index,
                   struct error *err)
{
    bool is_new;
    if (!index_value(index, INDEX_CHUNK, &entry->xattrs, &is_new, err))
        return false;
    AUTO_NODE_STACK struct node_stack stack = {0};
    const struct item *item = item_is_directory(entry) ? NULL : entry;
    for (; item; item = node_stack_take(&stack)) {
        if (!index_value(index, item->has_node ? INDEX_PAGE : INDEX_CHUNK, &item->body, &is_new,
                         err))
            return false;
        if (item->has_node && is_new &&
            !(repo_report_progress(reader->repo, err) &&
              node_stack_push(&stack, reader, item, err)))
            return false;
    }
    return true;
}

static void append(struct extent_builder *builder, size_t height, const struct item *item)
{
    assert(height <= MAX_NODE_HEIGHT); /* that many pages do not fit into a scratch */
    struct open_page *page = &builder->pages[height];
    page->items = mem_grow(page->items, page->count, sizeof *item);
    page->items[page->count++] = *item;
}

/* Makes a node of the open page, and adds a reference to the page above. */
static bool close_page(struct extent_builder *builder, size_t height, struct error *err)
{
    struct open_page *page = &builder->pages[height];
    struct item *items[MAX_PAGE_ITEMS + 1];
    struct node node = {items, page->count, .height = (uint8_t)height};
    struct item parent = {ITEM_PAGE, ""};
    for (size_t i = 0; i < page->count; i++) {
        items[i] = &page->items[i];
        parent.body.size += items[i]->body.size;
    }
    AUTO_BUF struct buf data = {0};
    node_encode(&node, &parent, &data);
    page->count = 0;

    struct indexed known = {0};
    piece_hash(&builder->codec, buf_bytes(&data), known.ref.digest);
    if (!piece_index_find(builder->index, INDEX_PAGE, &known, err))
        return false;
    parent.body.ref = known.ref;
    if (!known.ref.length &&
        !scratch_put(builder->scratch, buf_bytes(&data), &parent.body.ref, err))
        return false;
    append(builder, height + 1, &parent);
    return true;
}

static bool add_extent(struct extent_builder *builder, struct value extent, struct error *err)
{
    append(builder, 0,
           &(struct item){extent.ref.length ? ITEM_CHUNK : ITEM_HOLE, "", .body = extent});
    AUTO_BUF struct buf summary = {0};
    encode_fixed(&summary, (uint64_t)extent.size, 8);
    buf_add(&summary, extent.ref.digest, DIGEST_BYTES);
    hasher_add(&builder->content, summary.data, summary.len);

    for (size_t height = 0;; height++) {
        size_t count = builder->pages[height].count;
        bool is_boundary =
            count >= MIN_PAGE_ITEMS && extent.ref.digest[height] % BOUNDARY_ODDS == 1;
        if (!is_boundary && count < MAX_PAGE_ITEMS)
            return true;
        if (!close_page(builder, height, err))
            return false;
    }
}

static bool add_pending_hole(struct extent_builder *builder, struct error *err)
{
    struct value hole = {builder->hole_bytes};
    builder->hole_bytes = 0;
    return !hole.size || add_extent(builder, hole, err);
}

bool extent_builder_add(struct extent_builder *builder, struct value extent, struct error *err)
{
    if (__builtin_add_overflow(builder->size, extent.size, &builder->size))
        return error_set(err, ERROR_TOO_LARGE, "a file is longer than any can be");
    if (extent.ref.length)
        return add_pending_hole(builder, err) && add_extent(builder, extent, err);
    builder->hole_bytes += extent.size;
    return true;
}

bool extent_builder_finish(struct extent_builder *builder, struct item *file, struct error *err)
{
    if (!add_pending_hole(builder, err))
        return false;
    hasher_finish_raw(&builder->content, file->content);
    for (size_t height = 0; builder->size; height++) {
        struct open_page *page = &builder->pages[height];
        if (page->count == 1 && page->items[0].body.size == builder->size) {
            file->body = page->items[0].body;
            file->has_node = page->items[0].has_node;
            file->height = page->items[0].height;
            file->below = page->items[0].below;
            page->count = 0;
            builder->size = 0;
        } else if (page->count && !close_page(builder, height, err)) {
            return false;
        }
    }
    return true;
}

void extent_builder_free(struct extent_builder *builder)
{
    for (size_t height = 0; height < COUNT_OF(builder->pages); height++)
        free(builder->pages[height].items);
    piece_codec_free(&builder->codec);
    hasher_free(&builder->content);
}
