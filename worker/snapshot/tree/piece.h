/* One piece: its digest, and its bytes in a pack. */
#pragma once

#include "proto/changes.h"
#include "worker/snapshot/tree/pack.h"

#define MAX_PIECE_BYTES MAX_CHUNK_BYTES /* uncompressed */

/* State that is costly to make for each piece. Zero-initialise it. */
struct piece_codec {
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
    struct hasher hasher;
};

#define AUTO_PIECE_CODEC CLEANUP(piece_codec_free)

void piece_hash(struct piece_codec *codec, struct bytes data, unsigned char digest[DIGEST_BYTES]);
bool piece_has_digest(struct piece_codec *codec, struct bytes data, const unsigned char *digest);

/* Appends at most data.len + 1 bytes. */
void piece_compress(struct piece_codec *codec, struct bytes data, struct buf *out);

/* Appends the original. False if `stored` is malformed, or would give over `max_len` bytes. */
bool piece_decompress(struct piece_codec *codec, struct bytes stored, size_t max_len,
                      struct buf *out);
void piece_codec_free(struct piece_codec *codec);

bool pack_id_is_same(struct pack_id a, struct pack_id b);
bool piece_ref_is_same(const struct piece_ref *a, const struct piece_ref *b);

/* Calls on_progress, if the repo has one. */
bool repo_report_progress(const struct repo *repo, struct error *err);
