/* What the nodes of a tree hold. A node is a list of items, and an item may refer to another node:
 *
 *     top        a node of roots
 *     root       a B-tree of entries: nodes of branches, and at height 0 of entries
 *     directory  likewise
 *     file       one chunk, or a list of extents: nodes of pages, and at height 0 of
 *                chunks and holes
 */
#pragma once

#include "worker/snapshot/tree/encoding.h"
#include "worker/snapshot/tree/file_tree.h"

#define MAX_INLINE_BYTES 256 /* a longer link target or list of xattrs is a chunk */
#define MAX_NODE_HEIGHT 15
#define MAX_TOTAL (INT64_MAX / 4) /* at which sums stop growing */

/* The numbers are stored. */
enum item_kind {
    ITEM_TOP, /* stands for a file_tree, and is in no node */
    ITEM_ROOT,
    ITEM_BRANCH,
    ITEM_DIRECTORY, /* this, the next three and the last are entries */
    ITEM_FILE,
    ITEM_SYMLINK,
    ITEM_FIFO,
    ITEM_PAGE,
    ITEM_CHUNK,
    ITEM_HOLE,
    ITEM_WHITEOUT,
};

/* The first four are as in struct file_tree. */
struct totals {
    int64_t entries;
    int64_t bytes;
    int64_t disk_bytes;
    int64_t stored_bytes;
    int64_t linked;     /* entries with a link_id */
    int64_t path_bytes; /* of the longest path, with a slash before each name */
};

/* Bytes that are at `data`, or else in the piece, or else zeros. */
struct value {
    int64_t size;
    const char *data;
    struct piece_ref ref;
};

struct item {
    enum item_kind kind;
    const char *name; /* of a root or an entry; for a branch, the first below it */

    uint32_t mode;
    uint32_t mtime_ns;
    int64_t mtime;
    uint64_t link_id;
    bool is_alias; /* made by CHANGE_HARDLINK, so that another name counts its bytes */
    struct value xattrs;
    struct owner owner;
    bool is_in_image;
    bool has_image_access;

    struct value body; /* a file's content or a part of it, a link's target, or a node */
    bool has_node;     /* body.ref is a node, and the next two describe it */
    uint8_t height;
    struct totals below;
    unsigned char content[DIGEST_BYTES]; /* for a file with a node: a digest of all its extents */

    struct node *loaded; /* only in a draft */
};

bool item_is_entry(const struct item *item);
bool item_is_directory(const struct item *item); /* or a root */

/* Adds what the item stands for, with all below it. */
void totals_add_item(struct totals *totals, const struct item *item);

/* These do not depend on where the pieces lie. */
bool value_is_equal(const struct value *a, const struct value *b);
bool item_has_same_content(const struct item *a, const struct item *b); /* not for directories */
bool item_has_same_owner(const struct item *a, const struct item *b);
bool item_has_same_attributes(const struct item *a, const struct item *b);

/* Of the same kind, with equal attributes and content. A directory's entries do not count. */
bool item_is_equal(const struct item *a, const struct item *b);

/* Both refer to one node, or neither refers to any. */
bool item_has_same_node(const struct item *a, const struct item *b);

void piece_ref_encode(struct buf *out, const struct piece_ref *ref);
void piece_ref_decode(struct decoder *decoder, struct piece_ref *ref);

void item_encode(struct buf *out, const struct item *item);

/* Fills in a zeroed item, which then borrows from the input. */
void item_decode(struct decoder *decoder, struct item *item);

struct item item_of_tree(const struct file_tree *tree);
