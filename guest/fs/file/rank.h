/* Ranks the files of a walk, so that a search can give the user's own files first. */
#pragma once

#include "guest/fs/file/gitignore.h"
#include "lib/fs/tree.h"

enum rank {
    RANK_OWN,
    RANK_HIDDEN,    /* below a directory whose name starts with a dot */
    RANK_GENERATED, /* ignored by git, or in a tool's cache */
    RANK_COUNT,
};

/* The directories that the walk is in, from the workspace down. */
struct ranker {
    struct buf path; /* of the innermost one */
    struct rank_level *levels;
    size_t count;
    size_t root_count; /* the levels down to the root of the walk */
    struct gitignore ignores;
};

/* Starts a walk of `root`, an absolute path without links in the workspace. The root has RANK_OWN,
 * wherever it is. */
void ranker_start(struct ranker *ranker, const char *root);

/* Items must come in the order of tree_walk, and each directory whose contents follow must have
 * been entered. Both return the item's rank. */
enum rank ranker_rank(struct ranker *ranker, const struct tree_item *item);
enum rank ranker_enter(struct ranker *ranker, const struct tree_item *item);
void ranker_free(struct ranker *ranker);
