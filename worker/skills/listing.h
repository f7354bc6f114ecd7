/* The file tree of a skill that is being registered. Entries are kept in memory and contents go to
 * one spool, so no path that a user chose is ever created on the worker's disk. */
#pragma once

#include "lib/config/config.h"
#include "lib/fs/spool.h"

struct listed {
    char *path;
    enum tar_type type; /* never TAR_HARDLINK */
    bool executable;
    int64_t offset; /* in the spool */
    int64_t size;
    char *content; /* a file's SHA-256 in hex, or a link's target */
    size_t order;  /* of two archive entries with one path, the later wins */
};

struct listing {
    const struct config *config;
    const char *subdir; /* if set, entries that cannot be under it are skipped */
    bool (*may_continue)(const void *arg, struct error *err);
    const void *arg;

    struct spool spool;
    struct listed *entries;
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

#define AUTO_LISTING CLEANUP(listing_free)

/* Errors are INVALID_SKILL or TOO_LARGE, and name the entry or the limit. */
bool listing_add_archive(struct listing *tree, struct tar_reader *reader, struct error *err);
bool listing_add_text(struct listing *tree, const char *path, struct bytes text, struct error *err);

/* Sorts by path and drops entries that later ones replace. The functions below need that. */
void listing_sort(struct listing *tree);
const struct listed *listing_find(const struct listing *tree, const char *path);

/* Keeps only what is below `root`, with paths relative to it. Returns how many files it dropped. */
int64_t listing_narrow(struct listing *tree, const char *root);

/* Rejects devices, symlinks that escape the tree, and entries below a non-directory. */
bool listing_check(const struct listing *tree, struct error *err);

/* The entry that `path` leads to, through any links. NULL if there is none. */
const struct listed *listing_follow(const struct listing *tree, const char *path);

struct digest listing_digest(const struct listing *tree);

/* Writes the package, a reproducible tar: the same tree gives the same bytes. */
bool listing_pack(struct listing *tree, struct sink sink, struct tar_totals *totals,
                  struct error *err);
void listing_free(struct listing *tree);
