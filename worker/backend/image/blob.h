/* Reads a file that is plain, or compressed with gzip or Zstandard, and computes its digests. */
#pragma once

#include <zlib.h>

#include "lib/fs/zstd_stream.h"
#include "lib/util/digest.h"

/* Set `fd`, and zero the rest. */
struct image_blob {
    int fd;
    char *input;
    struct hasher stored_hasher;
    struct source content;
    struct hasher content_hasher;

    struct decompressor zstd;
    z_stream gzip;
    char *gzip_output; /* NULL unless it is gzip */
    bool is_at_member_end;
};

#define AUTO_IMAGE_BLOB CLEANUP(image_blob_free)

/* The uncompressed content. */
struct source image_blob_source(struct image_blob *blob);

/* After the source's end: checks the digests of the file and of its content. Either may be NULL. */
bool image_blob_verify(struct image_blob *blob, const char *digest, const char *content_digest,
                       struct error *err);
void image_blob_free(struct image_blob *blob);

/* Fails with DAMAGED unless `actual` is the expected digest. NULL accepts any. */
bool image_digest_check(struct digest actual, const char *expected, struct error *err);
