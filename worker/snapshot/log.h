/* A session's log, as its owner writes it. A commit creates the next entry only if that does not
 * exist, so of two owners one fails. Every call blocks. */
#pragma once

#include "worker/snapshot/snapshot.h"
#include "worker/snapshot/tree/tree_editor.h"

/* All zeros is a log that has no id yet. */
struct snapshot_log {
    uint64_t id;
    uint32_t last_seq;    /* of its last entry, even if that is unreadable */
    struct snapshot head; /* the latest that is readable */

    /* A commit that has failed, and may have been stored all the same. */
    struct buf unconfirmed_entry;
    struct snapshot unconfirmed;

    int64_t unlisted_bytes; /* what commits that replace one another have added */
};

/* Finds the head. `from` is the `log_seq` of the session's record. Damage is no failure: the head
 * is then below `last_seq`, or the empty snapshot. */
bool snapshot_log_open(struct snapshot_log *log, const struct repo *repo, uint64_t id,
                       uint32_t from, struct error *err);
void snapshot_log_free(struct snapshot_log *log); /* leaves all zeros */

bool snapshot_log_is_damaged(const struct snapshot_log *log);
struct pack_id snapshot_log_next(const struct snapshot_log *log);

/* Appends to the array `rows` the ledger's rows in the entries from `from` on, oldest first. */
bool snapshot_log_read_ledger(const struct snapshot_log *log, const struct repo *repo,
                              uint32_t from, json_object *rows, struct error *err);

enum commit_kind {
    COMMIT_APPEND,
    COMMIT_RESTORE, /* the same, and the head stays in the history whatever its size */
    COMMIT_REPLACE, /* the head leaves the history */
    COMMIT_PURGE,   /* all earlier entries do */
};

struct commit {
    struct snapshot_header header; /* but for `format`, `id`, `tree` and the history */
    struct file_tree tree;
    struct tree_editor *editor; /* that has made the tree, or NULL */
    enum commit_kind kind;
    int64_t history_ms;
    int64_t history_bytes;
};

/* Makes the commit the head. CONFLICT if another owner has written that entry, which is then the
 * head. After any other failure, call snapshot_log_confirm before the log is used again. */
bool snapshot_log_commit(struct snapshot_log *log, const struct repo *repo,
                         const struct commit *commit, struct error *err);

/* Gives up on the commit that has failed. If it was stored, the next one conflicts with it. */
void snapshot_log_abandon(struct snapshot_log *log);

/* Repeats the commit that has failed, if there is one, with the same outcomes. */
bool snapshot_log_confirm(struct snapshot_log *log, const struct repo *repo, struct error *err);
