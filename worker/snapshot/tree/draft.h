/* A tree whose entries can be looked up and changed by path. It loads nodes as they are needed, and
 * changes them in memory until draft_spill moves them to the reader's scratch. */
#pragma once

#include "worker/snapshot/tree/node.h"

/* Set the first two, and zero the rest. */
struct draft {
    struct pack_reader *reader;
    struct item top;
    struct arena arena;
};

/* Sets *found to the entry or root, or to NULL. It is valid until the next draft_spill, and its
 * `has_node` and totals are as of the last. */
bool draft_find(struct draft *draft, const char *path, const struct item **found,
                struct error *err);

/* Adds or replaces an entry with a copy of `entry`. The root is made if it is missing. CONFLICT if
 * the parent is no directory. */
bool draft_put(struct draft *draft, const char *path, const struct item *entry, struct error *err);
bool draft_remove(struct draft *draft, const char *path, struct error *err); /* need not exist */

/* Frees all nodes, and brings `top` up to date. Roots that are empty are dropped. */
bool draft_spill(struct draft *draft, struct error *err);

/* The same if they take much memory. */
bool draft_trim(struct draft *draft, struct error *err);
void draft_free(struct draft *draft);
