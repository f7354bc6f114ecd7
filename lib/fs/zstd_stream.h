/* Zstandard streams. */
#pragma once

#include "lib/fs/tar.h"

/* Set `sink`, and zero the rest. */
struct compressor {
    struct sink sink;
    struct ZSTD_CCtx_s *context;
    char *block;
};

#define AUTO_COMPRESSOR CLEANUP(compressor_free)

/* An empty write ends the stream. */
bool compressor_write(struct compressor *compressor, struct bytes data, struct error *err);
void compressor_free(struct compressor *compressor);

/* Decompresses all of `source` into `sink`. Invalid or truncated input is DAMAGED. */
bool zstd_decompress(struct source source, struct sink sink, struct error *err);
