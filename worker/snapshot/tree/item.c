#include "worker/snapshot/tree/item.h"

#include <string.h>

#include "worker/snapshot/tree/piece.h"

#define BLOCK_BYTES 4096
#define INODE_BYTES 256
#define MAX_INODE_TARGET 59 /* ext4 gives a longer link target a block */

bool item_is_entry(const struct item *item)
{
    return (item->kind >= ITEM_DIRECTORY && item->kind <= ITEM_FIFO) || item->kind == ITEM_WHITEOUT;
}

bool item_is_directory(const struct item *item)
{
    return item->kind == ITEM_DIRECTORY || item->kind == ITEM_ROOT;
}

static void add(int64_t *total, int64_t more)
{
    *total = MIN(*total + more, MAX_TOTAL);
}

static int64_t in_blocks(int64_t size)
{
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

/* Without what its node refers to. A chunk need not start at a block. */
static int64_t disk_bytes_of(const struct item *item, int64_t chunk_bytes)
{
    if (!item_is_entry(item))
        return chunk_bytes ? in_blocks(chunk_bytes) + BLOCK_BYTES : 0;
    bool has_block = item->kind == ITEM_DIRECTORY ||
                     (item->kind == ITEM_SYMLINK && item->body.size > MAX_INODE_TARGET);
    return INODE_BYTES + 2 * (int64_t)strlen(item->name) + (has_block ? BLOCK_BYTES : 0) +
           in_blocks(chunk_bytes) + in_blocks(item->xattrs.size);
}

void totals_add_item(struct totals *totals, const struct item *item)
{
    const struct totals *below = &item->below;
    bool has_chunk = !item->has_node && item->body.ref.length && item->kind != ITEM_SYMLINK;
    int64_t chunk_bytes = has_chunk ? item->body.size : 0;
    bool is_in_path = item_is_entry(item) || item->kind == ITEM_ROOT;
    int64_t path_bytes = below->path_bytes + (is_in_path ? 1 + (int64_t)strlen(item->name) : 0);
    add(&totals->entries, below->entries + item_is_entry(item));
    add(&totals->bytes, item->is_alias ? 0 : below->bytes + chunk_bytes);
    add(&totals->disk_bytes, below->disk_bytes + disk_bytes_of(item, chunk_bytes));
    add(&totals->stored_bytes,
        below->stored_bytes + item->body.ref.length + item->xattrs.ref.length);
    add(&totals->linked, below->linked + (item->link_id != 0));
    totals->path_bytes = MAX(totals->path_bytes, path_bytes);
}

bool value_is_equal(const struct value *a, const struct value *b)
{
    if (a->size != b->size || !a->data != !b->data)
        return false;
    return a->data ? memcmp(a->data, b->data, (size_t)a->size) == 0
                   : memcmp(a->ref.digest, b->ref.digest, DIGEST_BYTES) == 0;
}

bool item_has_same_content(const struct item *a, const struct item *b)
{
    if (a->has_node != b->has_node)
        return false;
    return a->has_node ? memcmp(a->content, b->content, DIGEST_BYTES) == 0
                       : value_is_equal(&a->body, &b->body);
}

bool item_has_same_owner(const struct item *a, const struct item *b)
{
    return a->owner.is_set == b->owner.is_set && a->owner.user == b->owner.user &&
           a->owner.group == b->owner.group;
}

bool item_has_same_attributes(const struct item *a, const struct item *b)
{
    return a->mode == b->mode && a->mtime == b->mtime && a->mtime_ns == b->mtime_ns &&
           a->link_id == b->link_id && item_has_same_owner(a, b) &&
           value_is_equal(&a->xattrs, &b->xattrs);
}

bool item_is_equal(const struct item *a, const struct item *b)
{
    return a->kind == b->kind && item_has_same_attributes(a, b) &&
           (item_is_directory(a) || item_has_same_content(a, b));
}

bool item_has_same_node(const struct item *a, const struct item *b)
{
    return a->has_node == b->has_node &&
           (!a->has_node || piece_ref_is_same(&a->body.ref, &b->body.ref));
}

struct item item_of_tree(const struct file_tree *tree)
{
    return (struct item){ITEM_TOP, "", .body.ref = tree->root, .has_node = tree->root.length};
}
