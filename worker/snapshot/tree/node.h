/* Reads and writes nodes. item.h says how they form a tree. */
#pragma once

#include "worker/snapshot/tree/arena.h"
#include "worker/snapshot/tree/item.h"
#include "worker/snapshot/tree/pack_reader.h"

#define MAX_NODE_ITEMS 256

struct node {
    struct item **items;
    size_t count;
    size_t capacity;
    uint8_t height;
    bool is_dirty; /* only in a draft */
};

/* Reads the node that `parent` refers to, which is empty if it refers to none. It checks the node
 * against the parent's height and totals, so these bound any walk. NULL on failure. */
struct node *node_load(struct pack_reader *reader, const struct item *parent, struct arena *arena,
                       struct error *err);

void node_insert(struct node *node, size_t index, struct item *item, struct arena *arena);
void node_remove(struct node *node, size_t index);

/* The index of the first item whose name is not less. */
size_t node_search(const struct node *node, const char *name);

/* The index of the branch that has the name, or would. */
size_t node_search_branch(const struct node *node, const char *name);

/* Appends the node's encoding, and sets the parent's height and totals. Returns the lowest level of
 * the pieces that it refers to. */
uint8_t node_encode(const struct node *node, struct item *parent, struct buf *out);

/* Appends the bytes of an item's xattrs, or of a body that is inline or a chunk. */
bool value_read(struct pack_reader *reader, const struct value *value, struct buf *out,
                struct error *err);

/* The nodes on the way down to where a walk is. Walks are loops, since a tree can be deeper than a
 * thread's stack allows. Zero-initialise it. */
struct node_stack {
    struct node_frame {
        struct arena arena;
        struct node *node;
        size_t next; /* the index of the item to visit */
    } * frames;
    size_t depth;
};

#define AUTO_NODE_STACK CLEANUP(node_stack_free)

/* Items stay where they are until their frame is popped. */
bool node_stack_push(struct node_stack *stack, struct pack_reader *reader,
                     const struct item *parent, struct error *err);
void node_stack_pop(struct node_stack *stack);
struct node_frame *node_stack_top(const struct node_stack *stack);
struct item *node_stack_last(const struct node_stack *stack); /* taken from the top frame */

/* Pops the frames that are used up, and returns the next item without taking it, or NULL. */
struct item *node_stack_peek(struct node_stack *stack);
struct item *node_stack_take(struct node_stack *stack);
void node_stack_free(struct node_stack *stack);
