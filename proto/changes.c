#include "proto/changes.h"

#include <endian.h>
#include <string.h>

#include "lib/util/path.h"
#include "lib/util/text.h"

#define FLUSH_BYTES ((size_t)(256 * KIB))
#define HEADER_BYTES 5 /* the kind, and the length of the rest */
#define MAX_BODY_BYTES (MAX_CHUNK_BYTES + 64)

/* The fields that follow the header, in this order. */
enum {
    HAS_PATH = 1,
    HAS_SOURCE = 2,
    HAS_ATTRIBUTES = 4,
    HAS_LENGTH = 8,
    HAS_DIGEST = 16,
    HAS_DATA = 32,
};

/* The flags among the attributes. */
enum { HAS_OWNER = 1, IS_IN_IMAGE = 2, HAS_IMAGE_ACCESS = 4 };

static const unsigned fields_of_kind[CHANGE_WHITEOUT + 1] = {
    [CHANGE_DIRECTORY] = HAS_PATH | HAS_ATTRIBUTES,
    [CHANGE_SYMLINK] = HAS_PATH | HAS_SOURCE | HAS_ATTRIBUTES,
    [CHANGE_FIFO] = HAS_PATH | HAS_ATTRIBUTES,
    [CHANGE_HARDLINK] = HAS_PATH | HAS_SOURCE,
    [CHANGE_ATTRIBUTES] = HAS_PATH | HAS_ATTRIBUTES,
    [CHANGE_REMOVE] = HAS_PATH,
    [CHANGE_COPY] = HAS_PATH | HAS_SOURCE,
    [CHANGE_FILE] = HAS_PATH | HAS_SOURCE | HAS_ATTRIBUTES,
    [CHANGE_DATA] = HAS_DIGEST | HAS_DATA,
    [CHANGE_HOLE] = HAS_LENGTH,
    [CHANGE_REUSE] = HAS_LENGTH | HAS_DIGEST,
    [CHANGE_WHITEOUT] = HAS_PATH,
};

char *change_path_to_absolute(const char *path)
{
    const char *in_rootfs = path_below(path, ROOTFS);
    return mem_printf("/%s", in_rootfs ? in_rootfs : path);
}

char *change_path_of_absolute(const char *path)
{
    if (text_starts(path, WORKSPACE "/") || text_starts(path, "/tmp/"))
        return mem_strdup(path + 1);
    return mem_printf(ROOTFS "%s", path);
}

static void put_number(struct buf *out, uint64_t value, size_t size)
{
    uint64_t big = htobe64(value);
    buf_add(out, (char *)&big + sizeof big - size, size);
}

static void put_text(struct buf *out, const char *text)
{
    buf_add(out, text ? text : "", text ? strlen(text) + 1 : 1);
}

void change_encode(struct buf *out, const struct change *change)
{
    unsigned fields = fields_of_kind[change->kind];
    const struct attributes *attributes = &change->attributes;
    put_number(out, change->kind, 1);
    put_number(out, 0, 4);
    size_t body_at = out->len;
    if (fields & HAS_PATH)
        put_text(out, change->path);
    if (fields & HAS_SOURCE)
        put_text(out, change->source);
    if (fields & HAS_ATTRIBUTES) {
        put_number(out, attributes->mode, 2);
        put_number(out, (uint64_t)attributes->mtime, 8);
        put_number(out, attributes->mtime_ns, 4);
        put_number(out, attributes->link_id, 8);
        put_number(out,
                   (attributes->owner.is_set ? HAS_OWNER : 0) |
                       (attributes->is_in_image ? IS_IN_IMAGE : 0) |
                       (attributes->has_image_access ? HAS_IMAGE_ACCESS : 0),
                   1);
        if (attributes->owner.is_set) {
            put_number(out, attributes->owner.user, 4);
            put_number(out, attributes->owner.group, 4);
        }
        buf_add(out, attributes->xattrs.len ? attributes->xattrs.data : "", attributes->xattrs.len);
    }
    if (fields & HAS_LENGTH)
        put_number(out, (uint64_t)change->length, 8);
    if (fields & HAS_DIGEST) {
        put_number(out, change->digest ? DIGEST_BYTES : 0, 1);
        if (change->digest)
            buf_add(out, change->digest, DIGEST_BYTES);
    }
    if (fields & HAS_DATA)
        buf_add(out, change->data.data, change->data.len);
    uint32_t length = htobe32((uint32_t)(out->len - body_at));
    memcpy(out->data + body_at - sizeof length, &length, sizeof length);
}

bool change_write(struct change_writer *writer, const struct change *change, struct error *err)
{
    change_encode(&writer->pending, change);
    writer->totals.entries++;
    bool must_flush = change->kind == CHANGE_END || change->kind == CHANGE_PROGRESS;
    if (!must_flush && writer->pending.len < FLUSH_BYTES)
        return true;
    writer->totals.bytes += (int64_t)writer->pending.len;
    bool is_written = writer->sink.write(writer->sink.arg, buf_bytes(&writer->pending), err);
    buf_truncate(&writer->pending, 0);
    return is_written;
}

static bool write_change(void *writer, const struct change *change, struct error *err)
{
    return change_write(writer, change, err);
}

struct change_sink change_writer_sink(struct change_writer *writer)
{
    return (struct change_sink){write_change, writer};
}

void change_writer_free(struct change_writer *writer)
{
    buf_free(&writer->pending);
}

/* Reading past the end gives zeros, and sets `is_short`. */
struct cursor {
    struct bytes rest;
    bool is_short;
};

static const char *take_bytes(struct cursor *cursor, size_t size)
{
    const char *data = cursor->rest.len >= size ? cursor->rest.data : NULL;
    cursor->is_short |= !data;
    cursor->rest = bytes_after(cursor->rest, size);
    return data;
}

static uint64_t take_number(struct cursor *cursor, size_t size)
{
    uint64_t big = 0;
    const char *data = take_bytes(cursor, size);
    if (data)
        memcpy((char *)&big + sizeof big - size, data, size);
    return be64toh(big);
}

static const char *take_text(struct cursor *cursor)
{
    size_t len = cursor->rest.len ? strnlen(cursor->rest.data, cursor->rest.len) : 0;
    const char *text = take_bytes(cursor, len + 1);
    return text ? text : "";
}

void xattrs_add(struct buf *xattrs, const char *name, struct bytes value)
{
    put_text(xattrs, name);
    put_number(xattrs, value.len, 4);
    buf_add(xattrs, value.len ? value.data : "", value.len);
}

bool xattrs_next(struct bytes *xattrs, const char **name, struct bytes *value)
{
    struct cursor cursor = {*xattrs};
    *name = take_text(&cursor);
    value->len = take_number(&cursor, 4);
    value->data = take_bytes(&cursor, value->len);
    if (cursor.is_short)
        return false;
    *xattrs = cursor.rest;
    return true;
}

static bool is_clean_path(const char *path)
{
    if (strlen(path) > MAX_CHANGE_PATH)
        return false;
    for (size_t len;; path += len + 1) {
        len = strcspn(path, "/");
        if (len > MAX_NAME_BYTES || (len <= 2 && strspn(path, ".") >= len))
            return false;
        if (!path[len])
            return true;
    }
}

static bool attributes_are_valid(const struct attributes *attributes)
{
    struct bytes rest = attributes->xattrs;
    struct bytes value;
    for (const char *name; xattrs_next(&rest, &name, &value);)
        if (!text_starts(name, "user."))
            return false;
    return !rest.len && attributes->xattrs.len <= MAX_XATTR_BYTES && attributes->mode <= 07777 &&
           attributes->mtime_ns < 1000000000;
}

static bool is_valid(const struct change *change)
{
    if ((change->path && !is_clean_path(change->path)) ||
        !attributes_are_valid(&change->attributes))
        return false;
    const char *source = change->source ? change->source : "";
    switch (change->kind) {
    case CHANGE_SYMLINK:
        return *source && strlen(source) <= MAX_TARGET_BYTES;
    case CHANGE_HARDLINK:
    case CHANGE_COPY:
        return is_clean_path(source);
    case CHANGE_FILE:
        return !*source || is_clean_path(source);
    case CHANGE_DATA:
        return change->data.len && change->data.len <= MAX_CHUNK_BYTES;
    case CHANGE_WHITEOUT:
        return text_starts(change->path, ROOTFS "/");
    case CHANGE_HOLE:
        return change->length > 0;
    case CHANGE_REUSE:
        return change->digest && change->length > 0 && change->length <= (int64_t)MAX_CHUNK_BYTES;
    default:
        return true;
    }
}

/* It leaves the extended attributes, which are the rest, at the cursor. */
static struct attributes take_attributes(struct cursor *cursor)
{
    struct attributes attributes = {0};
    attributes.mode = (uint32_t)take_number(cursor, 2);
    attributes.mtime = (int64_t)take_number(cursor, 8);
    attributes.mtime_ns = (uint32_t)take_number(cursor, 4);
    attributes.link_id = take_number(cursor, 8);
    uint64_t flags = take_number(cursor, 1);
    attributes.is_in_image = flags & IS_IN_IMAGE;
    attributes.has_image_access = flags & HAS_IMAGE_ACCESS;
    attributes.owner.is_set = flags & HAS_OWNER;
    if (attributes.owner.is_set) {
        attributes.owner.user = (uint32_t)take_number(cursor, 4);
        attributes.owner.group = (uint32_t)take_number(cursor, 4);
    }
    attributes.xattrs = cursor->rest;
    return attributes;
}

static bool decode(struct change *change, struct bytes body)
{
    unsigned fields = fields_of_kind[change->kind];
    struct cursor cursor = {body};
    change->path = fields & HAS_PATH ? take_text(&cursor) : NULL;
    change->source = fields & HAS_SOURCE ? take_text(&cursor) : NULL;
    if (fields & HAS_ATTRIBUTES)
        change->attributes = take_attributes(&cursor);
    if (fields & HAS_LENGTH)
        change->length = (int64_t)take_number(&cursor, 8);
    size_t digest_bytes = fields & HAS_DIGEST ? take_number(&cursor, 1) : 0;
    if (digest_bytes == DIGEST_BYTES)
        change->digest = (const unsigned char *)take_bytes(&cursor, DIGEST_BYTES);
    if (fields & HAS_DATA)
        change->data = cursor.rest;
    bool has_excess = cursor.rest.len && !(fields & (HAS_ATTRIBUTES | HAS_DATA));
    return !cursor.is_short && !has_excess && (!digest_bytes || change->digest) && is_valid(change);
}

struct reader {
    struct change_sink sink;
    enum { BEFORE_START, BETWEEN_ENTRIES, IN_FILE, AFTER_END } state;
};

static bool fail_malformed(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "the stream of changes is malformed or truncated");
}

static bool take_change(struct reader *reader, uint64_t kind, struct bytes body, struct error *err)
{
    struct change change = {(enum change_kind)kind};
    if (kind > CHANGE_WHITEOUT || reader->state == AFTER_END || !decode(&change, body))
        return fail_malformed(err);
    if (kind != CHANGE_PROGRESS) {
        bool belongs_to_file = kind >= CHANGE_DATA && kind <= CHANGE_FILE_END;
        if (belongs_to_file != (reader->state == IN_FILE))
            return fail_malformed(err);
        bool is_in_file = kind >= CHANGE_FILE && kind < CHANGE_FILE_END;
        reader->state = is_in_file ? IN_FILE : kind == CHANGE_END ? AFTER_END : BETWEEN_ENTRIES;
    } else if (reader->state == BEFORE_START) {
        reader->state = BETWEEN_ENTRIES;
    }
    return kind == CHANGE_END || reader->sink.take(reader->sink.arg, &change, err);
}

/* Takes the complete changes off the front of `data`. */
static bool take_changes(struct reader *reader, struct bytes *data, struct error *err)
{
    while (data->len >= HEADER_BYTES) {
        struct cursor cursor = {*data};
        uint64_t kind = take_number(&cursor, 1);
        size_t length = take_number(&cursor, 4);
        if (length > MAX_BODY_BYTES)
            return fail_malformed(err);
        if (length > cursor.rest.len)
            break;
        if (!take_change(reader, kind, (struct bytes){cursor.rest.data, length}, err))
            return false;
        *data = bytes_after(cursor.rest, length);
    }
    return true;
}

/* The bytes that a partial change lacks, or that its header does. */
static size_t missing_bytes(const struct buf *partial)
{
    struct cursor cursor = {bytes_after(buf_bytes(partial), 1)};
    return HEADER_BYTES + take_number(&cursor, 4) - partial->len;
}

bool changes_read(struct source source, struct change_sink sink, struct error *err)
{
    struct reader reader = {sink};
    AUTO_BUF struct buf partial = {0};
    for (struct bytes data; source.read(source.arg, &data, err);) {
        if (!data.len)
            return (!partial.len && (reader.state == AFTER_END || reader.state == BEFORE_START)) ||
                   fail_malformed(err);
        while (partial.len && data.len) {
            size_t len = MIN(missing_bytes(&partial), data.len);
            buf_add(&partial, data.data, len);
            data = bytes_after(data, len);
            struct bytes rest = buf_bytes(&partial);
            if (!take_changes(&reader, &rest, err))
                return false;
            buf_truncate(&partial, rest.len);
        }
        if (!take_changes(&reader, &data, err))
            return false;
        if (data.len)
            buf_add(&partial, data.data, data.len);
    }
    return false;
}
