/* Writes an image's tree. Paths are clean and relative, and no symlink is ever followed, so nothing
 * outside the tree can be changed. */
#pragma once

#include <time.h>

#include "lib/fs/fs.h"
#include "lib/fs/tar.h"

/* Called before each write, with the bytes that the tree will have taken by then. It may refuse. */
struct image_progress {
    bool (*may_grow)(void *arg, int64_t bytes, struct error *err);
    void *arg;
};

struct image_tree {
    int root;
    int64_t first_id; /* added to each owner; -1 leaves all files to this user */
    struct image_progress progress;
    int64_t bytes; /* all that was written, even if it has been removed since */

    /* The directory of the latest entry, which the next usually shares. */
    char *parent_path;
    int parent;
    struct timespec parent_time;
};

/* Gives a file's content. */
struct image_content {
    bool (*copy)(void *arg, struct sink sink, struct error *err);
    void *arg;
};

#define IMAGE_TREE_NONE ((struct image_tree){.root = -1, .parent = -1})
#define AUTO_IMAGE_TREE CLEANUP(image_tree_close)

/* Makes the root, as `name` in `dir`. */
bool image_tree_create(struct image_tree *tree, int dir, const char *name, int64_t first_id,
                       struct image_progress progress, struct error *err);

/* Adds an entry and its missing parents. It replaces what is there, unless both are directories.
 * A hard link's target is a path like the others. A device or FIFO is left out: sandboxes could
 * talk to each other through one. An owner beyond IMAGE_ID_COUNT becomes nobody. */
bool image_tree_add(struct image_tree *tree, const struct tar_entry *entry,
                    struct image_content content, struct error *err);

/* Removes a file or a whole directory, if it exists. */
bool image_tree_remove(struct image_tree *tree, const char *path, struct error *err);

/* Adds the mount points that every sandbox needs. */
bool image_tree_finish(struct image_tree *tree, struct error *err);
void image_tree_close(struct image_tree *tree);
