/* The snapshots that can be restored: those in a session's history, and the named ones. Every call
 * blocks, and reads only the store, so any process can make it.
 *
 * A session's history is the chain of `previous` from the last entry of the log that its record
 * names. The last entry is always in it. Another leaves it for good when the entry after it has a
 * `previous_expires_ms` in the past or before the tenant's horizon, when it is below the last
 * entry's `floor`, or when its `retired_bytes` are below that entry's `min_retired_bytes`. An entry
 * that its successor does not have as `previous` was replaced by it, and is in no history. */
#pragma once

#include "worker/snapshot/snapshot.h"

/* Returns false to stop, which is no failure. */
typedef bool snapshot_fn(void *arg, const struct snapshot *snapshot);

/* Visits the history that ends in `last`, newest first. It goes on past an entry that is missing or
 * damaged, to the nearest earlier one that is in the history. */
bool history_each(const struct repo *repo, const struct snapshot *last, snapshot_fn *fn, void *arg,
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
