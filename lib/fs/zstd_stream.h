/* Zstandard streams. */
#pragma once

#include "lib/fs/tar.h"

/* Set `sink`, and zero the rest. */
struct squeezer {
    struct sink sink;
    struct ZSTD_CCtx_s *context;
    char *block;
};

#define AUTO_SQUEEZER CLEANUP(squeezer_free)

/* An empty write ends the stream. */
bool squeezer_write(struct squeezer *squeezer, struct bytes data, struct error *err);
void squeezer_free(struct squeezer *squeezer);

/* Decompresses all of `source` into `sink`. Invalid or truncated input is DAMAGED. */
bool unsqueeze(struct source source, struct sink sink, struct error *err);
