#include "worker/snapshot/log.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_UNREADABLE_ENTRIES 1024 /* in a row, before the search for a head gives up */
#define MAX_LEDGER_ENTRIES 4096     /* a record is rewritten long before it lags by this many */
#define ENTRY_OVERHEAD_BYTES 1024

bool snapshot_log_open(struct snapshot_log *log, const struct repo *repo, uint64_t id,
                       uint32_t from, struct error *err)
{
    snapshot_log_free(log);
    log->id = id;
    if (id && !snapshot_find_last(repo, id, from, &log->last_seq, err))
        return false;
    log->last_seq = MAX(log->last_seq, id ? from : 0);
    for (uint32_t seq = log->last_seq; seq && log->last_seq - seq < MAX_UNREADABLE_ENTRIES; seq--) {
        if (snapshot_load(&log->head, repo, (struct pack_id){id, seq}, err))
            return true;
        if (!snapshot_is_unreadable(err))
            return false;
        if (seq == log->last_seq)
            log_error("the latest snapshot is unreadable: %s", err->message);
    }
    return true;
}

void snapshot_log_free(struct snapshot_log *log)
{
    snapshot_free(&log->head);
    snapshot_log_abandon(log);
    *log = (struct snapshot_log){0};
}

bool snapshot_log_is_damaged(const struct snapshot_log *log)
{
    return log->head.entry.seq != log->last_seq;
}

struct pack_id snapshot_log_next(const struct snapshot_log *log)
{
    return (struct pack_id){log->id, log->last_seq + 1};
}

bool snapshot_log_read_ledger(const struct snapshot_log *log, const struct repo *repo,
                              uint32_t from, json_object *rows, struct error *err)
{
    uint32_t last = log->head.entry.seq;
    uint32_t first = last > MAX_LEDGER_ENTRIES ? last - MAX_LEDGER_ENTRIES : 1;
    for (uint32_t seq = MAX(from, first); seq < last; seq++) {
        AUTO_SNAPSHOT struct snapshot snapshot = {0};
        if (snapshot_load(&snapshot, repo, (struct pack_id){log->id, seq}, err))
            js_extend(rows, snapshot.header.ledger);
        else if (!snapshot_is_unreadable(err))
            return false;
    }
    if (from <= last)
        js_extend(rows, log->head.header.ledger);
    return true;
}

/* What the history keeps of the head once the commit has replaced its tree. */
static int64_t count_retired_bytes(struct snapshot_log *log, const struct commit *commit)
{
    int64_t added = commit->editor ? tree_editor_added_bytes(commit->editor) : 0;
    int64_t dropped = MAX(log->head.tree.stored_bytes + added - commit->tree.stored_bytes, 0);
    if (commit->kind != COMMIT_REPLACE)
        log->unlisted_bytes = 0;
    int64_t unlisted = MIN(dropped, log->unlisted_bytes);
    log->unlisted_bytes += added - unlisted;
    return dropped - unlisted + ENTRY_OVERHEAD_BYTES;
}

static void link_history(struct snapshot_log *log, const struct commit *commit,
                         struct snapshot_header *header)
{
    const struct snapshot_header *head = &log->head.header;
    header->previous = head->previous;
    header->previous_expires_ms = head->previous_expires_ms;
    header->previous_ended_ms = head->previous_ended_ms;
    header->previous_retired_bytes = head->previous_retired_bytes;
    header->floor = head->floor;
    if (commit->kind == COMMIT_PURGE) {
        header->previous = 0;
        header->floor = snapshot_log_next(log).seq;
    } else if (commit->kind != COMMIT_REPLACE) {
        header->previous = log->head.entry.seq;
        header->previous_ended_ms = MAX(head->previous_ended_ms, clock_wall_ms());
        header->previous_retired_bytes = head->retired_bytes;
        header->previous_expires_ms =
            MAX(head->previous_expires_ms, clock_wall_ms() + commit->history_ms);
    }
    header->retired_bytes = head->retired_bytes + count_retired_bytes(log, commit);
    int64_t min_retired_bytes = header->retired_bytes - commit->history_bytes;
    if (commit->kind == COMMIT_RESTORE)
        min_retired_bytes = MIN(min_retired_bytes, head->retired_bytes);
    header->min_retired_bytes = MAX(head->min_retired_bytes, min_retired_bytes);
}

bool snapshot_log_commit(struct snapshot_log *log, const struct repo *repo,
                         const struct commit *commit, struct error *err)
{
    struct snapshot_id id = snapshot_id_of(snapshot_log_next(log));
    AUTO_JS json_object *tree = file_tree_write(&commit->tree);
    struct snapshot_header header = commit->header;
    header.format = SNAPSHOT_FORMAT;
    header.id = id.text;
    header.tree = tree;
    link_history(log, commit, &header);
    if (!snapshot_parse(&log->unconfirmed, snapshot_header_write(&header), id.text, err))
        return false;

    AUTO_BUF struct buf text = {0};
    utf8_scrub(&text, js_text(log->unconfirmed.object));
    tree_editor_make_entry(commit->editor, buf_bytes(&text), &log->unconfirmed_entry);
    return snapshot_log_confirm(log, repo, err);
}

/* An idle session keeps its head in memory, and has no use for the jobs' outcomes in it. */
static void set_head(struct snapshot_log *log, const struct snapshot *snapshot)
{
    struct snapshot_header header = snapshot->header;
    header.ledger = NULL;
    json_object *object = snapshot_header_write(&header);
    snapshot_free(&log->head);
    log->head =
        (struct snapshot){snapshot->entry, snapshot->tree, snapshot_header_read(object), object};
}

bool snapshot_log_confirm(struct snapshot_log *log, const struct repo *repo, struct error *err)
{
    if (!log->unconfirmed_entry.len)
        return true;
    struct pack_id entry = log->unconfirmed.entry;
    AUTO_FREE char *key = pack_key(repo->tenant, entry);
    bool is_stored = store_create(repo->store, key, buf_bytes(&log->unconfirmed_entry), err);
    if (!is_stored && err->code != ERROR_CONFLICT)
        return false;
    struct error cause;
    bool is_readable = is_stored || snapshot_load(&log->unconfirmed, repo, entry, &cause);
    if (!is_readable && !snapshot_is_unreadable(&cause)) {
        *err = cause;
        return false;
    }
    if (is_readable)
        set_head(log, &log->unconfirmed);
    log->last_seq = entry.seq;
    snapshot_log_abandon(log);
    return is_stored;
}

void snapshot_log_abandon(struct snapshot_log *log)
{
    snapshot_free(&log->unconfirmed);
    buf_free(&log->unconfirmed_entry);
}
