/* A sliding window over a file. */
#pragma once

#include "guest/fs/file/file_job.h"

struct window {
    const struct file_job *job;
    int fd;
    int64_t at; /* the offset in the file of `data`'s first byte */
    struct buf data;
    bool is_at_end; /* the file has nothing after `data` */
};

#define AUTO_WINDOW CLEANUP(window_free)

/* Reads until it holds at least `len` bytes, or the end. Fails once the job should stop. */
bool window_fill(struct window *window, size_t len, struct error *err);
void window_advance(struct window *window, size_t len);

/* The first offset in `data`, from `from` on, that has `needle` at a multiple of `width` in the
 * file. SIZE_MAX if there is none. */
size_t window_find(const struct window *window, size_t from, struct bytes needle, size_t width);
void window_free(struct window *window);

/* Whether a file that starts with these bytes is binary. */
bool window_is_binary(const struct window *window);
