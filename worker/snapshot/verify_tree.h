/* Reads and verifies the pieces of file trees. A piece that several trees share is read once. */
#pragma once

#include "worker/snapshot/piece_set.h"
#include "worker/snapshot/tree/file_tree.h"

/* Zero-initialise it. */
struct tree_verifier {
    int64_t pieces; /* that it has read */
    int64_t bytes;  /* their size in the store */

    struct piece_set whole; /* a node is in it once all that it refers to is */
    json_object *damaged;   /* the causes, by fingerprint */
};

/* Blocks. Adds to the array `problems` the first few things that are wrong with the tree. It fails
 * only if the store does. */
bool tree_verifier_check(struct tree_verifier *verifier, const struct repo *repo,
                         const struct file_tree *tree, json_object *problems, struct error *err);
void tree_verifier_free(struct tree_verifier *verifier);
