#include "guest/snapshot/content.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "guest/snapshot/hash.h"
#include "guest/snapshot/pause.h"
#include "guest/snapshot/table.h"

#define READ_BYTES ((size_t)(512 * KIB))
#define MIN_EXTENT_BYTES 512
#define MAX_TENTATIVE_DATA ((size_t)MIB)
#define MAX_TENTATIVE_BYTES ((size_t)(8 * MIB))

struct extent {
    int64_t start;
    int64_t end;
};

struct reader {
    struct content *content;
    struct output *output;
    struct extent unread; /* of the present extent; the window has what comes before */

    /* Only for a large file. */
    struct chunk *listed;
    size_t count;
    size_t capacity;
    struct table by_digest;       /* the known chunks and the listed ones */
    const struct chunk *expected; /* the known one that follows the latest match, or NULL */
};

static void reader_free(struct reader *reader)
{
    free(reader->listed);
    table_free(&reader->by_digest);
}

static uint64_t digest_key(const void *chunk)
{
    uint64_t key;
    memcpy(&key, ((const struct chunk *)chunk)->digest, sizeof key);
    return key;
}

static void remember(struct reader *reader, const struct chunk *chunk)
{
    if (!table_get(&reader->by_digest, digest_key, digest_key(chunk)))
        table_add(&reader->by_digest, digest_key, (void *)chunk);
}

/* Where holes cannot be found, all is data. */
static struct extent next_extent(int fd, int64_t offset, int64_t size)
{
    int64_t start = lseek(fd, offset, SEEK_DATA);
    if (start < 0)
        return (struct extent){errno == ENXIO ? size : offset, size};
    int64_t end = lseek(fd, start, SEEK_HOLE);
    return (struct extent){MIN(start, size), end > start ? MIN(end, size) : size};
}

int64_t content_count_bytes(int fd, int64_t size)
{
    int64_t bytes = 0;
    for (struct extent extent = {0}; extent.end < size; bytes += extent.end - extent.start)
        extent = next_extent(fd, extent.end, size);
    return bytes;
}

/* A file that is truncated meanwhile ends early, and its stamp shows that. */
static bool fill_window(struct reader *reader, size_t wanted, struct error *err)
{
    struct buf *window = reader->content->window;
    struct extent *unread = &reader->unread;
    while (window->len < wanted && unread->start < unread->end) {
        size_t room = MIN((size_t)(unread->end - unread->start), READ_BYTES);
        ssize_t len = pread(reader->content->fd, buf_reserve(window, room), room, unread->start);
        if (len < 0)
            return error_system(err, "reading %s", reader->content->path);
        buf_commit(window, (size_t)len);
        unread->start = len ? unread->start + len : unread->end;
    }
    return true;
}

static void expect_after(struct reader *reader, const struct chunk *match)
{
    const struct chunks *known = reader->content->known;
    uintptr_t index = known ? ((uintptr_t)match - (uintptr_t)known->items) / sizeof *match : 0;
    reader->expected = known && match && index + 1 < known->count ? match + 1 : NULL;
}

/* An unchanged run needs neither the gear hash nor SHA-256. A chunk that the end of the data had
 * cut short counts only at such an end, or each append would leave a small one behind. */
static bool take_expected(struct reader *reader, struct chunk *chunk)
{
    const struct chunk *expected = reader->expected;
    const struct chunks *known = reader->content->known;
    struct bytes data = buf_bytes(reader->content->window);
    if (!expected || expected->length > data.len)
        return false;
    bool was_cut_short =
        expected->length < MIN_CUT_BYTES || expected == &known->items[known->count - 1];
    if (was_cut_short && (expected->length < data.len || reader->unread.start < reader->unread.end))
        return false;
    *chunk = *expected;
    chunk->hash = hash_bytes(0, data.data, chunk->length);
    if (expected->hash)
        return chunk->hash == expected->hash;
    chunk_digest((struct bytes){data.data, chunk->length}, chunk->digest);
    return memcmp(chunk->digest, expected->digest, DIGEST_BYTES) == 0;
}

/* Describes the first chunk of the window, and returns whether the worker has it. */
static bool take_chunk(struct reader *reader, struct chunk *chunk)
{
    if (take_expected(reader, chunk)) {
        expect_after(reader, reader->expected);
        return true;
    }
    struct bytes data = buf_bytes(reader->content->window);
    chunk->length = data.len = reader->listed ? chunk_cut(data) : data.len;
    chunk->hash = hash_bytes(0, data.data, data.len);
    if (!reader->listed)
        return false;
    chunk_digest(data, chunk->digest);
    const struct chunk *match = table_get(&reader->by_digest, digest_key, digest_key(chunk));
    expect_after(reader, match);
    return match && memcmp(match->digest, chunk->digest, DIGEST_BYTES) == 0;
}

/* Its bytes, unless it is known, are at the start of the window. */
static void list_chunk(struct reader *reader, const struct chunk *chunk, bool is_known)
{
    struct content *content = reader->content;
    output_add(reader->output, NULL,
               &(struct change){.kind = is_known ? CHANGE_REUSE : CHANGE_DATA,
                                .data = {content->window->data, chunk->length},
                                .length = (int64_t)chunk->length,
                                .digest = is_known ? chunk->digest : NULL});
    content->hash = hash_number(content->hash, chunk->hash);
    content->bytes += (int64_t)chunk->length;
    if (reader->count < reader->capacity) {
        reader->listed[reader->count] = *chunk;
        remember(reader, &reader->listed[reader->count++]);
    }
}

static bool add_chunk(struct reader *reader, struct error *err)
{
    struct content *content = reader->content;
    struct chunk chunk;
    bool is_known = take_chunk(reader, &chunk);
    list_chunk(reader, &chunk, is_known);
    buf_consume(content->window, chunk.length);
    size_t max_tentative = is_known ? MAX_TENTATIVE_BYTES : MAX_TENTATIVE_DATA;
    content->is_kept |=
        !pause_is_active() && output_tentative_bytes(reader->output) > max_tentative;
    return (!content->is_kept || output_keep(reader->output, err)) &&
           content->progress.may_continue(content->progress.arg, err);
}

static bool read_extent(struct reader *reader, struct extent extent, struct error *err)
{
    reader->unread = extent;
    for (;;) {
        size_t wanted = MAX(MAX_CUT_BYTES, reader->expected ? reader->expected->length : 0);
        if (!fill_window(reader, wanted, err))
            return false;
        if (!reader->content->window->len)
            return true;
        if (!add_chunk(reader, err))
            return false;
    }
}

static void start_list(struct reader *reader)
{
    const struct chunks *known = reader->content->known;
    reader->capacity = MIN((size_t)reader->content->size / MIN_EXTENT_BYTES, MAX_LISTED_CHUNKS);
    reader->listed = mem_resize(NULL, reader->capacity * sizeof *reader->listed);
    for (size_t i = 0; known && i < known->count; i++)
        remember(reader, &known->items[i]);
    reader->expected = known && known->count ? known->items : NULL;
}

static struct chunks *finish_list(const struct reader *reader)
{
    const struct content *content = reader->content;
    struct chunks *chunks = chunks_new(reader->count);
    memcpy(chunks->items, reader->listed, reader->count * sizeof *reader->listed);
    chunks->is_appended = content->bytes == content->size && reader->count < reader->capacity;
    for (size_t i = 0; chunks->is_appended && content->known && i + 1 < content->known->count; i++)
        chunks->is_appended = i < chunks->count && digest_key(&chunks->items[i]) ==
                                                       digest_key(&content->known->items[i]);
    return chunks;
}

bool content_read(struct content *content, struct output *output, struct error *err)
{
    CLEANUP(reader_free) struct reader reader = {.content = content, .output = output};
    if (content->size > (int64_t)MAX_CUT_BYTES)
        start_list(&reader);
    buf_truncate(content->window, 0);
    content->hash = hash_number(0, (uint64_t)content->size);
    for (size_t i = 0; i < content->unread; i++) {
        list_chunk(&reader, &content->known->items[i], true);
        expect_after(&reader, &content->known->items[i]);
    }
    for (int64_t offset = content->bytes; offset < content->size;) {
        struct extent extent = {offset, content->size};
        if (content->may_have_holes)
            extent = next_extent(content->fd, offset, content->size);
        if (extent.start > offset) {
            output_add(output, NULL,
                       &(struct change){CHANGE_HOLE, .length = extent.start - offset});
            content->hash = hash_number(content->hash, (uint64_t)extent.start);
        }
        if (!read_extent(&reader, extent, err))
            return false;
        offset = extent.end;
    }
    if (reader.listed)
        content->chunks = finish_list(&reader);
    return true;
}

bool content_starts_with(int fd, const struct chunk *chunks, size_t count, struct progress progress)
{
    AUTO_FREE char *block = mem_resize(NULL, MAX_CHUNK_BYTES);
    struct error ignored; /* whatever reads the file next meets it again */
    int64_t offset = 0;
    for (const struct chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        ssize_t len = pread(fd, block, chunk->length, offset);
        if (len < 0 || hash_bytes(0, block, (size_t)len) != chunk->hash ||
            !progress.may_continue(progress.arg, &ignored))
            return false;
        offset += len;
    }
    return true;
}
