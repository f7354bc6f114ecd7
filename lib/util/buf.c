#include "lib/util/buf.h"

#include <string.h>

char *buf_reserve(struct buf *buf, size_t len)
{
    size_t consumed = buf->base ? (size_t)(buf->data - buf->base) : 0;
    size_t needed = buf->len + len + 1;
    if (buf->base && consumed + needed <= buf->size)
        return buf->data + buf->len;

    if (consumed)
        memmove(buf->base, buf->data, buf->len);
    /* Grow unless compacting freed as much as it copied, so that a queue's cost is amortised. */
    if (!buf->base || needed + buf->len > buf->size) {
        buf->size = MAX(needed + buf->len, 64);
        buf->base = mem_resize(buf->base, buf->size);
    }
    buf->data = buf->base;
    buf->data[buf->len] = '\0';
    return buf->data + buf->len;
}

void buf_commit(struct buf *buf, size_t len)
{
    buf->len += len;
    buf->data[buf->len] = '\0';
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    char *room = buf_reserve(buf, len);
    if (len)
        memcpy(room, data, len);
    buf_commit(buf, len);
}

void buf_add_text(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_add_char(struct buf *buf, char byte)
{
    buf_add(buf, &byte, 1);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    buf_add_text(buf, text);
}

void buf_add_item(struct buf *buf, const char *text)
{
    if (buf->len)
        buf_add_text(buf, ", ");
    buf_add_text(buf, text);
}

void buf_consume(struct buf *buf, size_t len)
{
    if (len >= buf->len) {
        buf->data = buf->base;
        buf_truncate(buf, 0);
        return;
    }
    buf->data += len;
    buf->len -= len;
}

void buf_truncate(struct buf *buf, size_t len)
{
    buf->len = MIN(len, buf->len);
    if (buf->data)
        buf->data[buf->len] = '\0';
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

struct bytes buf_bytes(const struct buf *buf)
{
    return (struct bytes){buf_text(buf), buf->len};
}

struct bytes bytes_of(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

char *buf_steal(struct buf *buf)
{
    buf_reserve(buf, 0);
    char *text = memmove(buf->base, buf->data, buf->len + 1);
    *buf = (struct buf){0};
    return text;
}

void buf_free(struct buf *buf)
{
    free(buf->base);
    *buf = (struct buf){0};
}

struct bytes bytes_after(struct bytes all, size_t skipped)
{
    skipped = MIN(skipped, all.len);
    return skipped ? (struct bytes){all.data + skipped, all.len - skipped} : all;
}

bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}
