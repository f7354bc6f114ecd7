/* The content of a file, as a sequence of *extents*: items that are chunks or holes. */
#pragma once

#include "worker/snapshot/tree/node.h"
#include "worker/snapshot/tree/piece_index.h"

/* Set the first two, and zero the rest. */
struct extent_cursor {
    struct pack_reader *reader;
    const struct item *file;
    const struct item *extent; /* after extent_cursor_next; NULL at the end */
    int64_t offset;            /* of that extent */
    bool has_started;
    struct node_stack stack;
    struct item only; /* the extent of a file without a node */
};

#define AUTO_EXTENT_CURSOR CLEANUP(extent_cursor_free)

bool extent_cursor_next(struct extent_cursor *cursor, struct error *err);
void extent_cursor_free(struct extent_cursor *cursor);

/* Adds the chunks and pages of an entry to the index, and the chunk of its xattrs. */
bool extents_index(struct pack_reader *reader, const struct item *entry, struct piece_index *index,
                   struct error *err);

/* Builds the body of one file after another. A page ends where the digest of a chunk says so, so a
 * change leaves most pages as they were. It reuses those of the index, and puts the others into the
 * scratch. Set the first two, and zero the rest. */
struct extent_builder {
    struct piece_index *index;
    struct scratch *scratch;
    struct piece_codec codec;
    struct hasher content;
    int64_t size;
    int64_t hole_bytes; /* at the end, and in no page yet */
    struct open_page {
        struct item *items;
        size_t count;
    } pages[MAX_NODE_HEIGHT + 1]; /* by height */
};

/* Takes a chunk, or a hole if the value has no piece. */
bool extent_builder_add(struct extent_builder *builder, struct value extent, struct error *err);

/* Sets the file's body. */
bool extent_builder_finish(struct extent_builder *builder, struct item *file, struct error *err);
void extent_builder_free(struct extent_builder *builder);
