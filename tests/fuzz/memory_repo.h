/* A repo whose store is in memory, for the targets of file trees. */
#pragma once

#include "worker/snapshot/tree/tree_editor.h"

#define FUZZ_LOG 1

extern const struct repo memory_repo;

/* The object of a log entry, from 1 to 2. It is missing while it is empty. */
struct buf *memory_entry(uint32_t seq);

/* Finishes the editor, and replaces the entry. */
bool memory_commit(struct tree_editor *editor, uint32_t seq, struct file_tree *tree,
                   struct error *err);

/* Empties the store, and writes a tree with every kind of item as entry 1. */
struct file_tree memory_reset(void);
