/* Walks two trees side by side, depth first and by name, and leaves out the nodes that they share.
 * So it gives every path that differs, and some that do not. */
#pragma once

#include "worker/snapshot/tree/node.h"

/* Set `reader` and the options, and zero the rest. */
struct pair_walk {
    struct pack_reader *reader;
    bool finds_links;  /* also gives every entry of the second tree that has a link_id */
    const char *after; /* a relative path up to which nothing is given, or NULL */

    /* Set by pair_walk_next. One of the two may be NULL, and both are at the end. */
    const struct item *from;
    const struct item *to;
    struct buf path;      /* relative */
    bool is_before_start; /* `after` or a directory above it, which is given only to be entered */

    struct pair_frame *frames;
    size_t depth;
};

#define AUTO_PAIR_WALK CLEANUP(pair_walk_free)

/* The walk starts with the roots of the two tops. */
bool pair_walk_start(struct pair_walk *walk, struct item from, struct item to, struct error *err);
bool pair_walk_next(struct pair_walk *walk, struct error *err);

/* Goes on below the present path. A side that is no directory has nothing there. */
bool pair_walk_enter(struct pair_walk *walk, struct error *err);
void pair_walk_free(struct pair_walk *walk);

/* Whether a restore of either would give the same files. */
bool pair_walk_compare(struct pack_reader *reader, struct item a, struct item b, bool *is_equal,
                       struct error *err);
