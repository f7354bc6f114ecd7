/* Which entries of a log are in its history. */
#include "worker/snapshot/history.h"

#include "lib/util/clock.h"
#include "worker/snapshot/horizon.h"

#define MAX_TRIES 4
#define KEEP_BY_NAME "Give a snapshot a name to keep it."

static struct pack_id entry_at(uint64_t log, int64_t seq)
{
    return (struct pack_id){.log = log, .seq = (uint32_t)seq};
}

/* Which entries of one shard of a log exist. */
struct shard {
    bool is_listed;
    int64_t number;
    bool has_entry[LOG_SHARD_ENTRIES];
};

static bool note_entry(void *arg, const struct store_item *item, struct error *err)
{
    (void)err;
    struct shard *shard = arg;
    struct pack_id id;
    if (pack_id_of_key(item->key, &id) && !id.part)
        shard->has_entry[id.seq % LOG_SHARD_ENTRIES] = true;
    return true;
}

static bool list_shard(struct shard *shard, const struct repo *repo, struct pack_id entry,
                       struct error *err)
{
    int64_t number = entry.seq / LOG_SHARD_ENTRIES;
    if (shard->is_listed && shard->number == number)
        return true;
    *shard = (struct shard){.is_listed = true, .number = number};
    AUTO_FREE char *prefix = pack_shard_prefix(repo->tenant, entry.log, entry.seq);
    return (!repo->on_progress || repo->on_progress(repo->arg, err)) &&
           store_list(repo->store, prefix, note_entry, shard, err);
}

/* Loads the readable entry that is nearest to `from`, going towards `end` but excluding it. Leaves
 * the empty snapshot if there is none. Only if `from` is unreadable does it list, so that a long
 * run of collected entries costs one request for each shard. */
static bool load_nearest(struct snapshot *found, const struct repo *repo, struct pack_id from,
                         int64_t end, struct error *err)
{
    struct shard shard = {0};
    snapshot_free(found);
    for (int64_t seq = from.seq; seq != end; seq += end > seq ? 1 : -1) {
        struct pack_id entry = entry_at(from.log, seq);
        if (seq != from.seq) {
            if (!list_shard(&shard, repo, entry, err))
                return false;
            if (!shard.has_entry[seq % LOG_SHARD_ENTRIES])
                continue;
        }
        if (snapshot_load(found, repo, entry, err))
            return true;
        if (!snapshot_is_unreadable(err))
            return false;
    }
    return true;
}

/* Loads an entry, or if that is unreadable reports it and loads the nearest one above `end`. */
static bool load_or_earlier(struct snapshot *found, const struct repo *repo, struct pack_id entry,
                            int64_t end, const struct history_walk *walk, struct error *err)
{
    if (snapshot_load(found, repo, entry, err))
        return true;
    if (!snapshot_is_unreadable(err))
        return false;
    if (walk->on_gap)
        walk->on_gap(walk->arg, entry, err);
    return load_nearest(found, repo, entry_at(entry.log, entry.seq - 1), end, err);
}

bool history_load_last(struct snapshot *last, const struct repo *repo,
                       const struct session_record *record, history_gap_fn *on_gap, void *arg,
                       struct error *err)
{
    uint64_t log = record_log(record);
    uint32_t known = (uint32_t)record->log_seq;
    uint32_t seq = 0;
    snapshot_free(last);
    if (log && !snapshot_find_last(repo, log, known, &seq, err))
        return false;
    if (!log || (!seq && !known))
        return true;
    struct history_walk walk = {.on_gap = on_gap, .arg = arg};
    return load_or_earlier(last, repo, entry_at(log, MAX(seq, known)), 0, &walk, err);
}

json_object *history_read_record(const struct repo *repo, const char *session, struct error *err)
{
    AUTO_FREE char *session_key = mem_printf("%s:%s", repo->tenant, session ? session : "");
    AUTO_FREE char *key = record_key(session_key);
    struct store_version version;
    return record_read(repo->store, key, &version, err);
}

/* What decides where a history ends. */
struct bounds {
    const struct snapshot *last;
    int64_t now_ms;
    int64_t horizon_ms;
};

static bool read_bounds(struct bounds *bounds, const struct repo *repo, const struct snapshot *last,
                        struct error *err)
{
    *bounds = (struct bounds){.last = last, .now_ms = clock_wall_ms()};
    return horizon_read(repo, &bounds->horizon_ms, err);
}

enum standing { IN_HISTORY, PURGED, REPLACED, PAST_HISTORY_SEC, PAST_HISTORY_MB, PAST_HORIZON };

/* `successor` is the nearest readable entry after `seq`. If its `previous` lies between the two,
 * that one is unreadable, and `seq` is taken to stand or fall with it. */
static enum standing standing_of(const struct bounds *bounds, int64_t seq,
                                 const struct snapshot_header *successor)
{
    if (seq < bounds->last->header.floor)
        return PURGED;
    if (successor->previous < seq)
        return REPLACED;
    if (successor->previous_expires_ms <= bounds->now_ms)
        return PAST_HISTORY_SEC;
    if (successor->previous_retired_bytes < bounds->last->header.min_retired_bytes)
        return PAST_HISTORY_MB;
    if (successor->previous_ended_ms < bounds->horizon_ms)
        return PAST_HORIZON;
    return IN_HISTORY;
}

/* Loads the nearest readable entry after `seq`, which is before the last. */
static bool load_successor(struct snapshot *successor, const struct repo *repo,
                           const struct snapshot *last, int64_t seq, struct error *err)
{
    snapshot_free(successor);
    if (seq < last->header.previous &&
        !load_nearest(successor, repo, entry_at(last->entry.log, seq + 1), last->entry.seq, err))
        return false;
    if (!successor->entry.seq)
        snapshot_copy(successor, last);
    return true;
}

/* Replaces *snapshot with the one before it in the history, or with the empty one at its end. */
static bool step_back(struct snapshot *snapshot, const struct repo *repo,
                      const struct bounds *bounds, const struct history_walk *walk,
                      struct error *err)
{
    const struct snapshot_header *last = &bounds->last->header;
    int64_t seq = snapshot->header.previous;
    struct pack_id entry =
        entry_at(snapshot->entry.log, walk->first_seq ? MIN(seq, walk->first_seq) : seq);
    if (seq <= 0 || seq >= snapshot->entry.seq ||
        standing_of(bounds, entry.seq, &snapshot->header) != IN_HISTORY) {
        snapshot_free(snapshot);
        return true;
    }
    if (!load_or_earlier(snapshot, repo, entry, MAX(last->floor - 1, 0), walk, err))
        return false;
    if (snapshot->header.retired_bytes < last->min_retired_bytes)
        snapshot_free(snapshot);
    return true;
}

bool history_walk(const struct repo *repo, const struct snapshot *last, struct history_walk walk,
                  struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    if (!last->entry.seq)
        return true;
    if (walk.first_seq && walk.first_seq < last->entry.seq) {
        if (!load_successor(&snapshot, repo, last, walk.first_seq, err))
            return false;
    } else {
        if (!walk.visit(walk.arg, last))
            return true;
        snapshot_copy(&snapshot, last);
    }
    struct bounds bounds;
    if (!read_bounds(&bounds, repo, last, err))
        return false;
    bounds.now_ms -= walk.margin_ms;
    do {
        if (!step_back(&snapshot, repo, &bounds, &walk, err))
            return false;
    } while (snapshot.entry.seq && walk.visit(walk.arg, &snapshot));
    return true;
}

bool history_each(const struct repo *repo, const struct snapshot *last, snapshot_fn *fn, void *arg,
                  struct error *err)
{
    return history_walk(repo, last, (struct history_walk){.visit = fn, .arg = arg}, err);
}

static bool fail_left(struct pack_id entry, enum standing standing, struct error *err)
{
    static const char *const causes[] = {
        [PURGED] = "was erased by a purge of its session's history. Only a name outlasts that.",
        [REPLACED] = "was a background save, which a later save has replaced. Use the "
                     "\"snapshot\" of a job's result, or give a snapshot a name to keep it.",
        [PAST_HISTORY_SEC] = "has expired from its session's history, after the profile's "
                             "history_sec. " KEEP_BY_NAME,
        [PAST_HISTORY_MB] = "has left its session's history, which grew past the profile's "
                            "history_mb. " KEEP_BY_NAME,
        [PAST_HORIZON] = "has left its session's history, because the tenant was over its storage "
                         "quota. " KEEP_BY_NAME,
    };
    return error_set(err, ERROR_NOT_FOUND, "snapshot %s %s", snapshot_id_of(entry).text,
                     causes[standing]);
}

bool history_check(const struct repo *repo, const struct snapshot *last, struct pack_id entry,
                   struct error *err)
{
    if (entry.seq == last->entry.seq)
        return true;
    if (entry.seq > last->entry.seq)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no snapshot %s: check the id against its session's history",
                         snapshot_id_of(entry).text);
    if (entry.seq < last->header.floor)
        return fail_left(entry, PURGED, err);
    struct bounds bounds;
    AUTO_SNAPSHOT struct snapshot successor = {0};
    if (!load_successor(&successor, repo, last, entry.seq, err) ||
        !read_bounds(&bounds, repo, last, err))
        return false;
    enum standing standing = standing_of(&bounds, entry.seq, &successor.header);
    return standing == IN_HISTORY || fail_left(entry, standing, err);
}

static void note_seq(void *arg, struct pack_id entry, const struct error *cause)
{
    (void)cause;
    *(uint32_t *)arg = entry.seq;
}

/* Loads the last readable entry of `entry`'s log, which must still be the session's. Sets
 * *unreadable to the seq of the very last if that is another, and else to 0. */
static bool load_session_last(struct snapshot *last, uint32_t *unreadable, const struct repo *repo,
                              const char *session, struct pack_id entry, struct error *err)
{
    AUTO_JS json_object *object = history_read_record(repo, session, err);
    if (!object)
        return false;
    struct session_record record = session_record_read(object);
    if (record_log(&record) != entry.log)
        return error_set(err, ERROR_NOT_FOUND,
                         "snapshot %s was deleted with its session's history, as the session was "
                         "closed or has expired. " KEEP_BY_NAME,
                         snapshot_id_of(entry).text);
    *unreadable = 0;
    return history_load_last(last, repo, &record, note_seq, unreadable, err);
}

/* A last entry that is unreadable may have been superseded and collected since the record was read.
 * It counts as lost only if it is the last twice. */
bool history_check_session(const struct repo *repo, const char *session, struct pack_id entry,
                           struct error *err)
{
    AUTO_SNAPSHOT struct snapshot last = {0};
    uint32_t unreadable = 0;
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        uint32_t before = unreadable;
        if (!load_session_last(&last, &unreadable, repo, session, entry, err))
            return false;
        if (!unreadable || unreadable == before)
            return entry.seq == unreadable || history_check(repo, &last, entry, err);
    }
    return error_set(err, ERROR_STORE_FAILED,
                     "the log of session %s changes faster than it can be read: try again",
                     session);
}
