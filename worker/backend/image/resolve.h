/* Paths in an image, whose symlinks are hostile. */
#pragma once

#include "lib/util/error.h"

/* Resolves `path` as if `root` were "/". The result is clean and relative, and none of its parts is
 * a symlink, though they may be missing. The caller frees it. Nothing may be changing the tree.
 * Fails with DAMAGED for a loop, or a path that is too long or deep. */
char *image_resolve(int root, const char *path, struct error *err);

/* Opens a regular file for reading, by a path that is resolved that way. -1 on failure. */
int image_open_file(int root, const char *path, struct error *err);
