/* An immutable tree of files in a tenant's packs. Each directory is a B-tree of entries, so a
 * change costs a few small nodes however large the tree or the directory is, and two trees are
 * compared by visiting only what differs. Every call blocks, and uses bounded memory. A piece that
 * is missing or corrupt gives DAMAGED. */
#pragma once

#include "lib/util/js.h"
#include "proto/changes.h"
#include "worker/snapshot/tree/pack.h"

#define COMPACTION_LEVELS 3

/* All zeros is the empty tree. */
struct file_tree {
    struct piece_ref root;
    int64_t entries;      /* of all kinds */
    int64_t bytes;        /* of its files' contents, without holes, and once for hard links */
    int64_t disk_bytes;   /* an upper estimate of the space that it takes in a file system */
    int64_t stored_bytes; /* of the pieces that it refers to, each as often as it does */

    /* The small packs that its ancestors have written since each level was last compacted. */
    struct {
        int64_t packs;
        int64_t bytes;
    } loose[COMPACTION_LEVELS];

    bool has_rootfs; /* its ROOTFS is not empty */
};

/* A new object. */
json_object *file_tree_write(const struct file_tree *tree);
bool file_tree_read(struct file_tree *tree, const json_object *object); /* false if malformed */

bool file_tree_is_same(const struct file_tree *a, const struct file_tree *b); /* the same root */

/* Passes the changes that turn `from` into `to`, as a restore has them, but not CHANGE_END. Each
 * chunk is verified first. A directory comes before its contents, and comes whenever something in
 * it has changed, so that the receiver can set its time. */
bool file_tree_send(const struct repo *repo, const struct file_tree *from,
                    const struct file_tree *to, struct change_sink sink, struct error *err);

/* The same for a receiver that leaves its image as it is. */
bool file_tree_send_without_rootfs(const struct repo *repo, const struct file_tree *from,
                                   const struct file_tree *to, struct change_sink sink,
                                   struct error *err);

bool file_tree_compare_rootfs(const struct repo *repo, const struct file_tree *a,
                              const struct file_tree *b, bool *is_equal, struct error *err);

struct tree_difference {
    const char *path; /* absolute, as in the sandbox */
    enum { PATH_ADDED, PATH_CHANGED, PATH_REMOVED } change;
    bool is_directory;
    int64_t size; /* with holes; the last that it had if it was removed; 0 for a directory */
};

/* Returns false to stop, which is no failure. */
typedef bool tree_difference_fn(void *arg, const struct tree_difference *difference);

/* Visits what a user would call a difference, in the order of a depth-first walk by name: each path
 * that was added or removed, and each whose type, content, target, mode, owner or extended
 * attributes have changed. Times count only for a path that has become or ceased to be a hard link.
 * The roots themselves do not. A tree does not have its image's files, so it takes an entry that
 * replaces one of those for changed, unless it is a directory with the same mode and owner. Unless
 * `after` is NULL, it starts after that path, without reading what comes before. */
bool file_tree_diff(const struct repo *repo, const struct file_tree *from,
                    const struct file_tree *to, const char *after, tree_difference_fn *fn,
                    void *arg, struct error *err);

enum piece_step {
    PIECE_ENTER,
    PIECE_SKIP, /* what a node refers to */
    PIECE_FAIL,
};

struct piece_visitor {
    /* Called before a node is read. Chunks are not read. */
    enum piece_step (*visit)(void *arg, const struct piece_ref *ref, bool is_node,
                             struct error *err);

    /* Called for a node that is DAMAGED, with the error. True goes on without it. May be NULL. */
    bool (*on_damage)(void *arg, const struct piece_ref *ref, struct error *err);
    void *arg;

    /* Called after all that an entered node refers to, also if it was damaged. May be NULL. */
    void (*leave)(void *arg, const struct piece_ref *ref);
};

/* Visits every piece that the tree refers to. */
bool file_tree_each_piece(const struct repo *repo, const struct file_tree *tree,
                          struct piece_visitor visitor, struct error *err);

/* Writes it as a pax tar, with paths such as "workspace/a", and whiteouts as in an OCI layer. */
bool file_tree_export(const struct repo *repo, const struct file_tree *tree, struct sink sink,
                      struct error *err);
