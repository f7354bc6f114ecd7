/* Directory trees: walking, packing into tar and unpacking. No link is followed. */
#pragma once

#include "lib/fs/fs.h"
#include "lib/fs/tar.h"

#define TREE_PATH_MAX 1024

struct tree_item {
    int dir; /* the parent directory */
    const char *name;
    const char *path; /* relative to the root of the walk */
    struct stat status;
    int fault; /* an errno if stat failed, or if it is a directory that cannot be entered */
};

enum tree_step { TREE_CONTINUE, TREE_SKIP /* its contents */, TREE_STOP, TREE_FAIL };

typedef enum tree_step tree_fn(void *arg, const struct tree_item *item, struct error *err);

/* Visits everything below `root`: each directory before its contents, names in bytewise order. */
bool tree_walk(int root, tree_fn *visit, void *arg, struct error *err);

/* Adds a file, directory, link or FIFO to a tar. Sets `item->fault` to an errno if a file could not
 * be opened and was skipped, or to ESTALE if it changed during the read and its entry is torn. */
bool tree_pack(struct tar_writer *writer, struct tree_item *item, struct error *err);

/* Unpacks a tar into an empty directory. No entry can escape `root`. All get the time `mtime`. */
bool tree_unpack(struct tar_reader *reader, int root, int64_t mtime, struct error *err);
