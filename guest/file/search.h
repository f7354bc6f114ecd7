/* What glob and grep share: the walk through a tree, past the folders that hold nobody's work. */
#pragma once

#include "base/tree.h"
#include "guest/file/file.h"

struct search {
    struct file_job *job;
    const char *root; /* a folder, or one file */
    size_t depth;     /* of the deepest file that is wanted, where the root's own have 1 */

    /* Gets all but folders. */
    enum tree_step (*visit)(struct search *search, const struct tree_item *item, struct error *err);
    void *arg;

    bool root_is_file;
    int64_t unreadable; /* the visitor counts its own */
};

bool search_walk(struct search *search, struct error *err);

/* The item's absolute path, for the caller to free. */
char *search_path(const struct search *search, const struct tree_item *item);

/* Opens a regular file, or returns -1. */
int search_open(const struct tree_item *item);
