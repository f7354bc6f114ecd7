/* The snapshots that can be restored: those in a session's history, and the named ones. Every call
 * blocks, and reads only the store, so any process can make it.
 *
 * A session's history is the chain of `previous` from the last entry of the log that its record
 * names. The last entry is always in it. Another leaves it for good when the entry after it has a
 * `previous_expires_ms` in the past or a `previous_ended_ms` before the tenant's horizon, when it
 * is below the last entry's `floor`, or when its `retired_bytes` are below that entry's
 * `min_retired_bytes`. An entry that its successor does not have as `previous` was replaced by it,
 * and is in no history.
 *
 * The successor holds all that is needed to tell whether an entry has left, so a missing entry is
 * never in doubt: it was either collected or lost. */
#pragma once

#include "worker/snapshot/record.h"
#include "worker/snapshot/snapshot.h"

/* Returns false to stop, which is no failure. */
typedef bool snapshot_fn(void *arg, const struct snapshot *snapshot);

/* Is told of an entry that should be readable, and why it is not. */
typedef void history_gap_fn(void *arg, struct pack_id entry, const struct error *cause);

/* Loads the last readable entry of the record's log, or else the empty snapshot. `on_gap`, which
 * may be NULL, is called if that is not the last entry. */
bool history_load_last(struct snapshot *last, const struct repo *repo,
                       const struct session_record *record, history_gap_fn *on_gap, void *arg,
                       struct error *err);

/* Reads the record of one of the tenant's sessions. Returns a new object, as record_read does. */
json_object *history_read_record(const struct repo *repo, const char *session, struct error *err);

struct history_walk {
    uint32_t first_seq; /* newer entries are skipped, and not read; 0 starts at the last */
    int64_t margin_ms;  /* entries that passed history_sec within this time are visited too */
    snapshot_fn *visit;
    history_gap_fn *on_gap; /* may be NULL */
    void *arg;
};

/* Visits the history that ends in `last`, newest first. It goes on past an entry that is missing or
 * damaged, to the nearest earlier one that is in the history. */
bool history_walk(const struct repo *repo, const struct snapshot *last, struct history_walk walk,
                  struct error *err);
bool history_each(const struct repo *repo, const struct snapshot *last, snapshot_fn *fn, void *arg,
                  struct error *err);

/* Whether an entry of last's log is in the history that ends in `last`. If not, that is NOT_FOUND,
 * with a message for users. The entry itself is not read. */
bool history_check(const struct repo *repo, const struct snapshot *last, struct pack_id entry,
                   struct error *err);

/* The same for the history of `session` as it is now, which may have been closed. */
bool history_check_session(const struct repo *repo, const char *session, struct pack_id entry,
                           struct error *err);

/* Finds a snapshot by its id or name. NOT_FOUND, with a message for users, if the tenant has none
 * such. An id is found while it is in a history or has a name. */
bool snapshot_resolve(struct snapshot *snapshot, const struct repo *repo, const char *id_or_name,
                      struct error *err);

/* The same for a commit that will refer to its tree: no collection removes that tree before the log
 * has the entry `destination`, or has been closed. The session's record must name that log. `own`
 * is the log's last snapshot. */
bool snapshot_resolve_pinned(struct snapshot *snapshot, const struct repo *repo,
                             const char *id_or_name, const struct snapshot *own,
                             struct pack_id destination, struct error *err);

/* Names the last snapshot of a log, which must stay the last until this returns. SNAPSHOT_EXISTS if
 * the name is taken, unless `replace` is set or the same `job_name` has made it. */
bool snapshot_name(const struct repo *repo, const struct snapshot *snapshot, const char *name,
                   bool replace, const char *job_name, struct error *err);
