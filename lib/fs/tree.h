/* Whole trees: walking them, and moving them into and out of tar streams. No link is followed. */
#pragma once

#include "lib/fs/fs.h"
#include "lib/fs/tar.h"

#define TREE_PATH_MAX 1024

struct tree_item {
    int dir; /* the folder that holds it */
    const char *name;
    const char *path; /* relative to the root of the walk */
    struct stat status;
    int fault; /* an errno if it cannot be examined, or is a folder that cannot be entered */
};

enum tree_step { TREE_ON, TREE_SKIP /* this folder's contents */, TREE_STOP, TREE_FAIL };

typedef enum tree_step tree_fn(void *arg, const struct tree_item *item, struct error *err);

/* Visits what is below `root`: each folder before its contents, and names in bytewise order. */
bool tree_walk(int root, tree_fn *visit, void *arg, struct error *err);

/* Adds a file, folder, link or pipe to a tar. `item->fault` is then an errno if a file could not be
 * opened and was not added, or ESTALE if it changed while it was read and its entry is unsound. */
bool tree_pack(struct tar_writer *writer, struct tree_item *item, struct error *err);

/* Unpacks a tar into an empty folder. No entry can reach outside `root`. Each gets the
 * modification time `mtime`. */
bool tree_unpack(struct tar_reader *reader, int root, int64_t mtime, struct error *err);
