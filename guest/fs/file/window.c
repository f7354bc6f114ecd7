#include "guest/fs/file/window.h"

#include <string.h>
#include <unistd.h>

#include "lib/util/charset.h"

#define BLOCK ((size_t)(48 * KIB)) /* two stay below malloc's mmap threshold */
#define SNIFFED ((size_t)(8 * KIB))

/* A short read is not the end: /proc gives a page at a time. */
static bool read_block(struct window *window, struct error *err)
{
    struct buf *data = &window->data;
    for (size_t left = BLOCK; left && !window->is_at_end;) {
        ssize_t got =
            pread(window->fd, buf_reserve(data, left), left, window->at + (int64_t)data->len);
        if (got < 0)
            return file_fail(err, "reading the file");
        buf_commit(data, (size_t)got);
        left -= (size_t)got;
        window->is_at_end = !got;
    }
    return true;
}

bool window_fill(struct window *window, size_t len, struct error *err)
{
    while (window->data.len < len && !window->is_at_end)
        if (!file_may_continue(window->job, err) || !read_block(window, err))
            return false;
    return true;
}

void window_advance(struct window *window, size_t len)
{
    buf_consume(&window->data, len);
    window->at += (int64_t)len;
}

size_t window_find(const struct window *window, size_t from, struct bytes needle, size_t width)
{
    struct bytes all = buf_bytes(&window->data);
    for (const char *found; from < all.len && (found = memmem(all.data + from, all.len - from,
                                                              needle.data, needle.len));
         from++) {
        from = (size_t)(found - all.data);
        if (((size_t)window->at + from) % width == 0)
            return from;
    }
    return SIZE_MAX;
}

void window_free(struct window *window)
{
    buf_free(&window->data);
}

bool window_is_binary(const struct window *window)
{
    struct bytes start = buf_bytes(&window->data);
    return charset_from_bom(start).width == 1 && memchr(start.data, 0, MIN(start.len, SNIFFED));
}
