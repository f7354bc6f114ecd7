/* Makes a new file tree from a base and a stream of changes, for one commit of a log. It computes
 * every digest itself, and trusts nothing in the changes. Every call blocks.
 *
 * The first pieces go into the log entry, so that a small change is one write. The others go into
 * packs, which are stored as they fill, and have the last level. So that a tree is never spread
 * over many small objects, every few dozen commits also *compact*: they copy what is still in use
 * of earlier entries into their own, which has the next level, and likewise for each level. */
#pragma once

#include "worker/snapshot/tree/file_tree.h"

struct tree_editor;

#define AUTO_TREE_EDITOR CLEANUP(tree_editor_cleanup)

struct tree_limits {
    int64_t max_bytes;   /* of file_tree.bytes, and of the data in the changes */
    int64_t max_entries; /* of file_tree.entries */
};

/* `repo` must outlive it. It does no I/O. A chunk that the base has in the file of the same path,
 * or that the changes carry twice, is not stored again, even after the file's removal. */
struct tree_editor *tree_editor_new(const struct repo *repo, const struct file_tree *base,
                                    struct pack_id entry, struct tree_limits limits);

/* Takes changes as changes_read gives them. Past a limit it fails with TOO_LARGE. A change that
 * does not fit the base, as a copy of what that lacks, is CONFLICT. */
struct change_sink tree_editor_sink(struct tree_editor *editor);

/* Stores the remaining packs, and gives the new tree. If the changes have made no difference, that
 * is the base, and nothing stays stored. DAMAGED, here or from the sink, is about the base. */
bool tree_editor_finish(struct tree_editor *editor, struct file_tree *tree, struct error *err);

/* The bytes of the pieces that it has written so far, or will in the entry. */
int64_t tree_editor_added_bytes(const struct tree_editor *editor);

/* After tree_editor_finish: appends the log entry's object to `out`, for the caller to store. The
 * new tree is readable once that is done. `editor` may be NULL, for an entry without pieces. */
void tree_editor_make_entry(struct tree_editor *editor, struct bytes header, struct buf *out);

/* Unless the entry was made, it tries to remove the packs that it has stored. */
void tree_editor_cleanup(struct tree_editor **slot);

/* Passes the entries of a tar to `sink` as changes below `root`, which it creates first. Long runs
 * of zeros become holes. */
bool changes_from_tar(struct source tar, const char *root, struct change_sink sink,
                      struct error *err);
