#include "worker/snapshot/tree/pack_reader.h"

#include <string.h>

#include "worker/snapshot/tree/pack_format.h"
#include "worker/snapshot/tree/piece_cache.h"

#define MAX_WINDOWS 256 /* over the number of log entries that a tree can refer to */
#define MAX_PRUNED_PACKS 256
#define MAX_PRUNED_ROWS 131072
#define MAX_TRIES 5 /* each further one takes another rewrite of the pack */

/* A range of a pack, in memory. */
struct pack_window {
    struct pack_window *next;
    struct pack_id pack;
    size_t start;
    size_t ahead; /* how much was asked for */
    size_t used;  /* by the pieces that were read from it */
    struct buf data;
};

/* A pack whose pieces have moved. */
struct pruned_pack {
    struct pruned_pack *next;
    struct pack_id pack;
    struct pack_table table;
    unsigned char table_digest[DIGEST_BYTES];
};

struct read_ahead {
    size_t least;
    size_t least_of_entry;
    size_t most_of_nodes;
    size_t most_of_chunks;
    size_t kept; /* of all windows */
};

/* A request to S3 takes as long as a transfer of some MiB. */
static const struct read_ahead remote = {64 * KIB, 256 * KIB, MIB, 4 * MIB, 12 * MIB};
static const struct read_ahead local = {16 * KIB, 16 * KIB, 128 * KIB, 256 * KIB, 2 * MIB};

static const struct read_ahead *policy_of(const struct pack_reader *reader)
{
    return reader->repo->store->kind->is_remote ? &remote : &local;
}

static void drop_window(struct pack_window **link)
{
    struct pack_window *window = *link;
    *link = window->next;
    buf_free(&window->data);
    free(window);
}

static void drop_pruned(struct pruned_pack **link)
{
    struct pruned_pack *pruned = *link;
    *link = pruned->next;
    pack_table_free(&pruned->table);
    free(pruned);
}

/* Keeps the first, whatever its size. */
static void trim_windows(struct pack_reader *reader)
{
    size_t count = 1;
    size_t bytes = reader->windows->data.len;
    for (struct pack_window **link = &reader->windows->next; *link;) {
        if (count < MAX_WINDOWS && bytes + (*link)->data.len <= policy_of(reader)->kept) {
            count++;
            bytes += (*link)->data.len;
            link = &(*link)->next;
        } else {
            drop_window(link);
        }
    }
}

/* Makes the window that has the range the first. */
static bool find_window(struct pack_reader *reader, struct pack_id pack, size_t start, size_t end)
{
    for (struct pack_window **link = &reader->windows; *link; link = &(*link)->next) {
        struct pack_window *window = *link;
        if (pack_id_is_same(window->pack, pack) && start >= window->start &&
            end <= window->start + window->data.len) {
            *link = window->next;
            window->next = reader->windows;
            reader->windows = window;
            return true;
        }
    }
    return false;
}

/* Reads further ahead each time that a read comes near an earlier one that has paid. */
static size_t choose_ahead(const struct pack_reader *reader, const struct read_ahead *policy,
                           struct pack_id pack, size_t start, enum piece_kind kind)
{
    size_t most = kind == PIECE_NODE ? policy->most_of_nodes : policy->most_of_chunks;
    if (kind == PIECE_CHUNK && !start && pack.part && reader->chunk_bytes >= MIB)
        return most;
    for (const struct pack_window *window = reader->windows; window; window = window->next)
        if (pack_id_is_same(window->pack, pack) && start + window->ahead >= window->start &&
            start < window->start + 2 * window->ahead)
            return MIN(window->used >= window->ahead / 4 ? 4 * window->ahead : window->ahead, most);
    return pack.part ? policy->least : policy->least_of_entry;
}

/* Once read to its end, a large window would only push out the small ones of other commits. */
static void drop_used_windows(struct pack_reader *reader)
{
    size_t large = 0;
    for (struct pack_window **link = &reader->windows; *link;) {
        if ((*link)->data.len > policy_of(reader)->most_of_nodes + 64 * KIB && (*link)->pack.part &&
            ++large > 2)
            drop_window(link);
        else
            link = &(*link)->next;
    }
}

/* Chunks are read in the order of their writing. A node is written after its children and read
 * before them, so its window also reaches back. */
static bool load_window(struct pack_reader *reader, struct pack_id pack, size_t start, size_t end,
                        enum piece_kind kind, struct error *err)
{
    AUTO_FREE char *key = pack_key(reader->repo->tenant, pack);
    bool is_mirrored = pack_mirror_has(&reader->mirror, key);
    size_t ahead =
        choose_ahead(reader, is_mirrored ? &local : policy_of(reader), pack, start, kind);
    if (kind == PIECE_NODE || (!pack.part && end <= ahead))
        start -= start % ahead;
    struct pack_window *window = mem_alloc(sizeof *window);
    *window = (struct pack_window){reader->windows, pack, start, ahead};
    reader->windows = window;
    struct store_range range = {(int64_t)start, MAX(ahead, end - start)};
    if (!repo_report_progress(reader->repo, err) ||
        !pack_mirror_read(&reader->mirror, reader->repo->store, key, range, &window->data, err)) {
        drop_window(&reader->windows);
        return false;
    }
    drop_used_windows(reader);
    trim_windows(reader);
    return true;
}

static struct pruned_pack *find_pruned(struct pack_reader *reader, struct pack_id pack)
{
    for (struct pruned_pack **link = &reader->pruned; *link; link = &(*link)->next) {
        struct pruned_pack *pruned = *link;
        if (pack_id_is_same(pruned->pack, pack)) {
            *link = pruned->next;
            pruned->next = reader->pruned;
            reader->pruned = pruned;
            return pruned;
        }
    }
    return NULL;
}

static void trim_pruned(struct pack_reader *reader)
{
    size_t count = 0;
    size_t rows = 0;
    for (struct pruned_pack **link = &reader->pruned; *link;) {
        rows += (*link)->table.count;
        if (++count > MAX_PRUNED_PACKS || rows > MAX_PRUNED_ROWS)
            drop_pruned(link);
        else
            link = &(*link)->next;
    }
}

static void forget_bytes(struct pack_reader *reader, struct pack_id pack)
{
    AUTO_FREE char *key = pack_key(reader->repo->tenant, pack);
    pack_mirror_forget(&reader->mirror, key);
    for (struct pack_window **link = &reader->windows; *link;) {
        if (pack_id_is_same((*link)->pack, pack))
            drop_window(link);
        else
            link = &(*link)->next;
    }
}

/* After a mismatch: finds where the pack's pieces are now. If that was known, it is damage. */
static bool reload_table(struct pack_reader *reader, struct pack_id pack, struct error *err)
{
    AUTO_PACK_TAIL struct pack_tail tail = {0};
    if (!pack_tail_read(&tail, reader->repo, pack, PACK_TABLE, err))
        return false;
    const struct pruned_pack *known = find_pruned(reader, pack);
    if (known && memcmp(known->table_digest, tail.rows_digest, DIGEST_BYTES) == 0)
        return pack_fail_damaged(reader->repo, pack, "has a corrupt piece, or lacks one", err);
    if (known)
        drop_pruned(&reader->pruned);
    AUTO_PACK_TABLE struct pack_table table = {0};
    if (!pack_tail_parse_table(&tail, &table))
        return pack_fail_damaged(reader->repo, pack, "has a corrupt table", err);
    struct pruned_pack *pruned = mem_alloc(sizeof *pruned);
    *pruned = (struct pruned_pack){reader->pruned, pack, table};
    memcpy(pruned->table_digest, tail.rows_digest, DIGEST_BYTES);
    table = (struct pack_table){0};
    reader->pruned = pruned;
    trim_pruned(reader);
    forget_bytes(reader, pack);
    return true;
}

/* Sets *is_read unless the piece is not where it is thought to be. */
static bool try_read(struct pack_reader *reader, const struct piece_ref *ref, enum piece_kind kind,
                     struct buf *out, bool *is_read, struct error *err)
{
    const struct pruned_pack *pruned = find_pruned(reader, ref->pack);
    const struct pack_row *row = pruned ? pack_table_find(&pruned->table, ref->offset) : NULL;
    if (pruned && !row)
        return true;
    size_t start = row ? row->position : ref->offset;
    size_t end = start + ref->length;
    if (!find_window(reader, ref->pack, start, end) &&
        !load_window(reader, ref->pack, start, end, kind, err))
        return false;
    struct pack_window *window = reader->windows;
    window->used += ref->length;
    struct bytes stored = bytes_after(buf_bytes(&window->data), start - window->start);
    stored.len = MIN(stored.len, ref->length);
    size_t before = out->len;
    *is_read = piece_decompress(&reader->codec, stored, MAX_PIECE_BYTES, out) &&
               piece_has_digest(&reader->codec, bytes_after(buf_bytes(out), before), ref->digest);
    if (!*is_read)
        buf_truncate(out, before);
    return true;
}

static bool read_from_store(struct pack_reader *reader, const struct piece_ref *ref,
                            enum piece_kind kind, struct buf *out, struct error *err)
{
    if (!ref->length || ref->length > MAX_PIECE_BYTES + 1)
        return pack_fail_damaged(reader->repo, ref->pack, "cannot have such a piece", err);
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        bool is_read = false;
        if (!try_read(reader, ref, kind, out, &is_read, err) ||
            (!is_read && !reload_table(reader, ref->pack, err)))
            return err->code == ERROR_NOT_FOUND &&
                   pack_fail_damaged(reader->repo, ref->pack, "is missing", err);
        if (is_read)
            return true;
    }
    return error_set(err, ERROR_STORE_FAILED, "a pack in the blob store keeps changing");
}

bool pack_reader_read(struct pack_reader *reader, const struct piece_ref *ref, enum piece_kind kind,
                      struct buf *out, struct error *err)
{
    if (reader->scratch && piece_is_temporary(ref))
        return scratch_get(reader->scratch, ref, out, err);
    bool may_be_cached = kind == PIECE_NODE || !ref->pack.part;
    if (may_be_cached && !reader->repo->checks_store &&
        piece_cache_get(reader->repo, ref->digest, out))
        return true;
    size_t before = out->len;
    if (!read_from_store(reader, ref, kind, out, err))
        return false;
    if (kind == PIECE_NODE)
        piece_cache_put(reader->repo, ref->digest, bytes_after(buf_bytes(out), before));
    else
        reader->chunk_bytes += ref->length;
    return true;
}

void pack_reader_free(struct pack_reader *reader)
{
    while (reader->windows)
        drop_window(&reader->windows);
    while (reader->pruned)
        drop_pruned(&reader->pruned);
    pack_mirror_free(&reader->mirror);
    piece_codec_free(&reader->codec);
}

bool pack_read_piece(const struct repo *repo, const struct piece_ref *ref, struct buf *out,
                     struct error *err)
{
    AUTO_PACK_READER struct pack_reader reader = {repo};
    return read_from_store(&reader, ref, PIECE_CHUNK, out, err);
}
