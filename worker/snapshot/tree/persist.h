/* The last step of a commit: it writes the temporary nodes of a tree to packs, and compacts. */
#pragma once

#include "worker/snapshot/tree/node.h"
#include "worker/snapshot/tree/pack_writer.h"

/* The level of the pieces in the next commit's entry. That commit compacts all lower levels. */
uint8_t persist_choose_level(const struct file_tree *base);

/* Makes `tree` of `top`, which is not empty. It is readable once the writer has stored all. */
bool persist_tree(struct pack_reader *reader, struct pack_writer *writer,
                  const struct file_tree *base, struct item top, struct file_tree *tree,
                  struct error *err);
