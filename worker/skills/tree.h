/* The file tree of a skill that is being registered. Entries are kept in memory and contents go to
 * one spool, so no path that a user chose is ever created on the worker's disk. */
#pragma once

#include "lib/config/config.h"
#include "lib/fs/spool.h"

struct skill_tree_entry {
    char *path;
    enum tar_type type; /* never TAR_HARDLINK */
    bool executable;
    int64_t offset; /* in the spool */
    int64_t size;
    char *content; /* a file's SHA-256 in hex, or a link's target */
    size_t order;  /* of two archive entries with one path, the later wins */
};

struct skill_tree {
    const struct config *config;
    const char *subdir; /* if set, entries that cannot be under it are skipped */
    bool (*may_continue)(const void *arg, struct error *err);
    const void *arg;

    struct spool spool;
    struct skill_tree_entry *entries;
    size_t count;
    int64_t file_count;
    int64_t bytes;

    int64_t seen; /* entries read, including skipped ones */
    int64_t seen_bytes;
    size_t name_bytes;

    /* For hard links: the files among the first `indexed` entries, from path to entry number. */
    json_object *files_by_path;
    size_t indexed;
};

#define AUTO_SKILL_TREE CLEANUP(skill_tree_free)

/* Errors are INVALID_SKILL or TOO_LARGE, and name the entry or the limit. */
bool skill_tree_add_archive(struct skill_tree *tree, struct tar_reader *reader, struct error *err);
bool skill_tree_add_text(struct skill_tree *tree, const char *path, struct bytes text,
                         struct error *err);

/* Sorts by path and drops entries that later ones replace. The functions below need that. */
void skill_tree_sort(struct skill_tree *tree);
const struct skill_tree_entry *skill_tree_find(const struct skill_tree *tree, const char *path);

/* Keeps only what is below `root`, with paths relative to it. Returns how many files it dropped. */
int64_t skill_tree_narrow(struct skill_tree *tree, const char *root);

/* Rejects devices, symlinks that escape the tree, and entries below a non-directory. */
bool skill_tree_check(const struct skill_tree *tree, struct error *err);

/* The entry that `path` leads to, through any links. NULL if there is none. */
const struct skill_tree_entry *skill_tree_follow(const struct skill_tree *tree, const char *path);

struct digest skill_tree_digest(const struct skill_tree *tree);

/* Writes the package, a reproducible tar: the same tree gives the same bytes. */
bool skill_tree_pack(struct skill_tree *tree, struct sink sink, struct tar_totals *totals,
                     struct error *err);
void skill_tree_free(struct skill_tree *tree);
