/* The gzip content coding, in steps of bounded size. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

/* Zero-initialise it, and use it in one direction. */
struct gzip {
    struct z_stream_s *stream;
    bool is_inflating;
    bool is_complete; /* what it has inflated ends with a whole member */
};

#define AUTO_GZIP CLEANUP(gzip_free)

/* Takes from `input` until that is empty or `max_len` bytes have been appended to `out`. With
 * fewer, it needs more input. Fails with INVALID_JOB on damaged data. */
bool gzip_inflate(struct gzip *gzip, struct bytes *input, struct buf *out, size_t max_len,
                  struct error *err);

/* Takes all of `input`, which is under 4 GiB, at the fastest level. */
void gzip_deflate(struct gzip *gzip, struct bytes input, bool is_last, struct buf *out);

void gzip_free(struct gzip *gzip);
