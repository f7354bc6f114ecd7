/* Reads a Zstandard stream. */
#pragma once

#include "lib/fs/tar.h"

/* Set `compressed`, and zero the rest. */
struct decompressor {
    struct source compressed;
    struct ZSTD_DCtx_s *context;
    struct bytes unread;
    bool is_at_frame_end;
    char *block;
};

#define AUTO_DECOMPRESSOR CLEANUP(decompressor_free)

/* Invalid or truncated input is DAMAGED. */
struct source decompressor_source(struct decompressor *decompressor);
void decompressor_free(struct decompressor *decompressor);
