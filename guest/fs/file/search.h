/* What glob and grep share: a walk through a tree that leaves out .git and installed packages. */
#pragma once

#include "guest/fs/file/file_job.h"
#include "guest/fs/file/rank.h"

struct search {
    struct file_job *job;
    const char *root; /* a directory, or one file */
    size_t depth;     /* of the deepest file that is wanted, where the root's own have 1 */
    const char *glob; /* or NULL. A directory that it names is searched even if it is left out. */

    /* Visit all files of one rank before those of the next, which takes a walk for each. */
    bool by_rank;

    /* Links that it selects are not visited, but listed in `file_links`. */
    bool skips_links;

    /* Whether a file is wanted at all. */
    bool (*selects)(struct search *search, const struct tree_item *item);

    /* Gets what is selected, which is never a directory. */
    enum tree_step (*visit)(struct search *search, const struct tree_item *item, enum rank rank,
                            struct error *err);
    void *arg;

    bool root_is_file;
    int64_t unreadable;     /* the visitor counts its own */
    struct buf left_out;    /* the paths of the first few directories that were left out */
    struct buf links;       /* likewise, of links to directories */
    struct buf file_links;  /* of other links */
    struct buf kernel_dirs; /* and of those that procfs_is_left_out names */
};

#define AUTO_SEARCH CLEANUP(search_free)

bool search_walk(struct search *search, struct error *err);

/* Whether a directory is one that searches leave out unless it is named. */
bool search_excludes(const struct tree_item *item);

/* For a search that found nothing: warns of the directories in which it did not look. */
void search_warn_of_skipped(const struct search *search);

/* The item's absolute path, for the caller to free. */
char *search_path(const struct search *search, const struct tree_item *item);

/* Opens a regular file, or returns -1. */
int search_open(const struct tree_item *item);
void search_free(struct search *search);
