/* Applies a layer of an OCI image: a hostile tar, with whiteouts. */
#pragma once

#include "worker/backend/image/tree.h"

/* Reads `tar` to its end. Symlinks in an entry's path are resolved within the tree. Whiteouts
 * remove only what earlier layers made, of which there is nothing if `is_first`. */
bool image_layer_apply(struct image_tree *tree, struct source tar, bool is_first,
                       struct error *err);
