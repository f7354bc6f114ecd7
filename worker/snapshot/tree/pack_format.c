#include "worker/snapshot/tree/pack_format.h"

#include <string.h>

#include "worker/snapshot/tree/encoding.h"
#include "worker/snapshot/tree/piece.h"

#define MAGIC "bfpack01"
#define MAGIC_BYTES (sizeof MAGIC - 1)
#define ROW_BYTES 8
#define TRAILER_BYTES (2 * (DIGEST_BYTES + 4) + MAGIC_BYTES)
#define USUAL_TAIL_BYTES ((size_t)(64 * KIB))

void pack_table_add(struct pack_table *table, uint32_t offset, uint32_t length)
{
    table->rows = mem_grow(table->rows, table->count, sizeof *table->rows);
    struct pack_row *row = &table->rows[table->count];
    *row = (struct pack_row){offset, length, table->count ? row[-1].position + row[-1].length : 0};
    table->count++;
}

static int compare_to_row(const void *offset, const void *row)
{
    uint32_t a = *(const uint32_t *)offset;
    uint32_t b = ((const struct pack_row *)row)->offset;
    return (a > b) - (a < b);
}

const struct pack_row *pack_table_find(const struct pack_table *table, uint32_t offset)
{
    if (!table->count)
        return NULL;
    return bsearch(&offset, table->rows, table->count, sizeof *table->rows, compare_to_row);
}

void pack_table_free(struct pack_table *table)
{
    free(table->rows);
    *table = (struct pack_table){0};
}

int64_t pack_size_for(size_t pieces, int64_t piece_bytes)
{
    return piece_bytes + (int64_t)(pieces * ROW_BYTES + TRAILER_BYTES);
}

static void describe_section(struct buf *trailer, struct bytes section)
{
    AUTO_PIECE_CODEC struct piece_codec codec = {0};
    unsigned char digest[DIGEST_BYTES];
    piece_hash(&codec, section, digest);
    encode_fixed(trailer, section.len, 4);
    buf_add(trailer, digest, sizeof digest);
}

void pack_append_tail(struct buf *out, const struct pack_table *table, struct bytes header)
{
    AUTO_BUF struct buf tail = {0};
    for (size_t i = 0; i < table->count; i++) {
        encode_fixed(&tail, table->rows[i].offset, 4);
        encode_fixed(&tail, table->rows[i].length, 4);
    }
    buf_add(out, tail.data, tail.len);
    buf_add(out, header.data, header.len);
    describe_section(out, buf_bytes(&tail));
    describe_section(out, header);
    buf_add_text(out, MAGIC);
}

bool pack_fail_damaged(const struct repo *repo, struct pack_id id, const char *fault,
                       struct error *err)
{
    AUTO_FREE char *key = pack_key(repo->tenant, id);
    return error_set(err, ERROR_DAMAGED, "the blob store's object %s %s", key, fault);
}

static bool parse_trailer(struct pack_tail *tail)
{
    if (tail->data.len < TRAILER_BYTES || tail->pack_size > (int64_t)MAX_PACK_BYTES)
        return false;
    struct decoder decoder = {bytes_after(buf_bytes(&tail->data), tail->data.len - TRAILER_BYTES)};
    tail->rows = (struct bytes){NULL, decode_fixed(&decoder, 4)};
    tail->rows_digest = (const unsigned char *)decode_bytes(&decoder, DIGEST_BYTES);
    tail->header = (struct bytes){NULL, decode_fixed(&decoder, 4)};
    tail->header_digest = (const unsigned char *)decode_bytes(&decoder, DIGEST_BYTES);
    size_t before = tail->data.len - TRAILER_BYTES;
    if (tail->header.len <= before)
        tail->header.data = tail->data.data + before - tail->header.len;
    if (tail->header.data && tail->header.len + tail->rows.len <= before)
        tail->rows.data = tail->header.data - tail->rows.len;
    return bytes_equal(decoder.rest, bytes_of(MAGIC));
}

static bool has_part(const struct pack_tail *tail, enum pack_part part)
{
    return part == PACK_HEADER ? tail->header.data != NULL : tail->rows.data != NULL;
}

bool pack_tail_read(struct pack_tail *tail, const struct repo *repo, struct pack_id id,
                    enum pack_part part, struct error *err)
{
    AUTO_FREE char *key = pack_key(repo->tenant, id);
    size_t len = part == PACK_WHOLE ? MAX_PACK_BYTES : USUAL_TAIL_BYTES;
    for (int tries = 0; tries < 2; tries++) {
        struct store_range range = {part == PACK_WHOLE ? 0 : STORE_TAIL, len};
        buf_truncate(&tail->data, 0);
        if (!repo_report_progress(repo, err) ||
            !store_read_range(repo->store, key, &range, &tail->data, err))
            return false;
        tail->pack_size = range.object_size;
        if (!parse_trailer(tail))
            break;
        if (has_part(tail, part))
            return true;
        len = MIN(tail->rows.len + tail->header.len + TRAILER_BYTES, MAX_PACK_BYTES);
    }
    return pack_fail_damaged(repo, id, "is corrupt or truncated", err);
}

bool pack_tail_parse_table(const struct pack_tail *tail, struct pack_table *table)
{
    AUTO_PIECE_CODEC struct piece_codec codec = {0};
    if (tail->rows.len / ROW_BYTES > MAX_PACK_PIECES ||
        !piece_has_digest(&codec, tail->rows, tail->rows_digest))
        return false;
    uint64_t end = 0;
    uint64_t size = tail->rows.len + tail->header.len + TRAILER_BYTES;
    for (struct decoder decoder = {tail->rows}; decoder.rest.len;) {
        uint64_t offset = decode_fixed(&decoder, 4);
        uint64_t length = decode_fixed(&decoder, 4);
        if (!length || offset < end || offset + length > MAX_PACK_BYTES)
            return false;
        pack_table_add(table, (uint32_t)offset, (uint32_t)length);
        end = offset + length;
        size += length;
    }
    return size == (uint64_t)tail->pack_size;
}

void pack_tail_free(struct pack_tail *tail)
{
    buf_free(&tail->data);
}
