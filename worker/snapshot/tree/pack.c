#include "worker/snapshot/tree/pack.h"

#include <inttypes.h>
#include <string.h>

#include "lib/util/text.h"
#include "worker/snapshot/tree/pack_format.h"
#include "worker/snapshot/tree/piece.h"

char *pack_shard_prefix(const char *tenant, uint64_t log, uint32_t seq)
{
    return mem_printf("%s/" BLOB_DIR_LOGS "/%016" PRIx64 "/%08" PRIu32, tenant, log,
                      seq / LOG_SHARD_ENTRIES);
}

char *pack_key(const char *tenant, struct pack_id id)
{
    AUTO_FREE char *shard = pack_shard_prefix(tenant, id.log, id.seq);
    return id.part ? mem_printf("%s/%010" PRIu32 ".%08" PRIx32, shard, id.seq, id.part)
                   : mem_printf("%s/%010" PRIu32, shard, id.seq);
}

/* It parses leniently, and then demands that the id gives the same key. */
bool pack_id_of_key(const char *key, struct pack_id *id)
{
    const char *slash = strchr(key, '/');
    if (!slash || !text_starts(slash, "/" BLOB_DIR_LOGS "/"))
        return false;
    char *end;
    id->log = strtoull(slash + strlen("/" BLOB_DIR_LOGS "/"), NULL, 16);
    id->seq = (uint32_t)strtoul(strrchr(key, '/') + 1, &end, 10);
    id->part = *end == '.' ? (uint32_t)strtoul(end + 1, NULL, 16) : 0;
    AUTO_FREE char *tenant = mem_strndup(key, (size_t)(slash - key));
    AUTO_FREE char *canonical = pack_key(tenant, *id);
    return id->log && id->seq && text_equal(key, canonical);
}

bool pack_read_header(const struct repo *repo, struct pack_id id, struct buf *header,
                      struct error *err)
{
    AUTO_PACK_TAIL struct pack_tail tail = {0};
    AUTO_PIECE_CODEC struct piece_codec codec = {0};
    if (!pack_tail_read(&tail, repo, id, PACK_HEADER, err))
        return false;
    bool is_intact = piece_has_digest(&codec, tail.header, tail.header_digest);
    if (is_intact && !tail.header.len) {
        AUTO_FREE char *key = pack_key(repo->tenant, id);
        return error_set(err, ERROR_NOT_FOUND, "%s is no longer a snapshot", key);
    }
    return (is_intact && piece_decompress(&codec, tail.header, MAX_HEADER_BYTES, header)) ||
           pack_fail_damaged(repo, id, "has a corrupt header", err);
}

static bool read_table(const struct repo *repo, struct pack_id id, enum pack_part part,
                       struct pack_tail *tail, struct pack_table *table, struct error *err)
{
    return pack_tail_read(tail, repo, id, part, err) &&
           (pack_tail_parse_table(tail, table) ||
            pack_fail_damaged(repo, id, "has a corrupt table", err));
}

/* Copies from the pack as it is now, which another collector may have pruned since. */
static bool rewrite(const struct repo *repo, struct pack_id id, const struct pack_table *kept,
                    bool keeps_header, struct error *err)
{
    AUTO_PACK_TAIL struct pack_tail whole = {0};
    AUTO_PACK_TABLE struct pack_table present = {0};
    if (!read_table(repo, id, PACK_WHOLE, &whole, &present, err))
        return err->code == ERROR_NOT_FOUND;
    AUTO_PIECE_CODEC struct piece_codec codec = {0};
    if (keeps_header && !piece_has_digest(&codec, whole.header, whole.header_digest))
        return pack_fail_damaged(repo, id, "has a corrupt header", err);

    AUTO_BUF struct buf pack = {0};
    AUTO_PACK_TABLE struct pack_table table = {0};
    for (size_t i = 0; i < present.count; i++) {
        const struct pack_row *row = &present.rows[i];
        if (pack_table_find(kept, row->offset)) {
            buf_add(&pack, whole.data.data + row->position, row->length);
            pack_table_add(&table, row->offset, row->length);
        }
    }
    pack_append_tail(&pack, &table, keeps_header ? whole.header : bytes_of(""));

    AUTO_FREE char *key = pack_key(repo->tenant, id);
    AUTO_SPOOL struct spool spool = {0};
    return repo_report_progress(repo, err) && store_spool(repo->store, &spool, err) &&
           spool_write(&spool, buf_bytes(&pack), err) &&
           store_publish(repo->store, key, &spool, err);
}

bool pack_prune(const struct repo *repo, struct pack_id id, struct pack_pruning *pruning,
                struct error *err)
{
    pruning->freed_bytes = 0;
    pruning->is_removed = false;
    AUTO_PACK_TAIL struct pack_tail tail = {0};
    AUTO_PACK_TABLE struct pack_table table = {0};
    if (!read_table(repo, id, PACK_TABLE, &tail, &table, err))
        return err->code == ERROR_NOT_FOUND;

    AUTO_PACK_TABLE struct pack_table kept = {0};
    int64_t freed_bytes = pruning->keeps_header ? 0 : (int64_t)tail.header.len;
    for (size_t i = 0; i < table.count; i++) {
        const struct pack_row *row = &table.rows[i];
        if (pruning->keeps_piece(pruning->arg, row->offset))
            pack_table_add(&kept, row->offset, row->length);
        else
            freed_bytes += row->length + (int64_t)(tail.rows.len / table.count);
    }

    bool is_empty = !kept.count && !(pruning->keeps_header && tail.header.len);
    if (!pruning->dry_run && (is_empty || freed_bytes)) {
        AUTO_FREE char *key = pack_key(repo->tenant, id);
        if (is_empty ? !store_remove(repo->store, key, err)
                     : !rewrite(repo, id, &kept, pruning->keeps_header, err))
            return false;
    }
    pruning->freed_bytes = is_empty ? tail.pack_size : freed_bytes;
    pruning->is_removed = is_empty;
    return true;
}
