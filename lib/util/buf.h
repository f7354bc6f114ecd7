/* A growing byte buffer that can be consumed from the front. Zero-initialise it. Its owner bounds
 * it. Once anything was added, a NUL follows the last byte. */
#pragma once

#include "lib/util/mem.h"

struct buf {
    char *data;
    size_t len;
    char *base; /* the allocation, which `data` points into */
    size_t size;
};

/* A borrowed slice. */
struct bytes {
    const char *data;
    size_t len;
};

#define AUTO_BUF CLEANUP(buf_free)

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_add_text(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char byte);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds `text` to a list, after ", " unless it is the first. */
void buf_add_item(struct buf *buf, const char *text);

/* Returns space for `len` more bytes. Call buf_commit with the number that were filled. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_commit(struct buf *buf, size_t len);

void buf_consume(struct buf *buf, size_t len);
void buf_truncate(struct buf *buf, size_t len);

const char *buf_text(const struct buf *buf); /* never NULL */
struct bytes buf_bytes(const struct buf *buf);
struct bytes bytes_of(const char *text);
struct bytes bytes_after(struct bytes all, size_t skipped); /* empty past the end */
bool bytes_equal(struct bytes a, struct bytes b);

/* Returns the contents as a string that the caller frees, and leaves the buffer empty. */
char *buf_steal(struct buf *buf);
void buf_free(struct buf *buf);
