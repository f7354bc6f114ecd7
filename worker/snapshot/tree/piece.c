#include "worker/snapshot/tree/piece.h"

#include <string.h>
#include <zstd.h>

#define ZSTD_LEVEL (-3)         /* compressing is most of the time that a first save takes */
#define MIN_COMPRESSED_BYTES 96 /* a shorter piece hardly ever shrinks */

/* The first byte of a stored piece. */
enum { METHOD_RAW, METHOD_ZSTD };

void piece_hash(struct piece_codec *codec, struct bytes data, unsigned char digest[DIGEST_BYTES])
{
    hasher_add(&codec->hasher, data.data, data.len);
    hasher_finish_raw(&codec->hasher, digest);
}

bool piece_has_digest(struct piece_codec *codec, struct bytes data, const unsigned char *digest)
{
    unsigned char actual[DIGEST_BYTES];
    piece_hash(codec, data, actual);
    return memcmp(actual, digest, DIGEST_BYTES) == 0;
}

static bool try_zstd(struct piece_codec *codec, struct bytes data, struct buf *out)
{
    if (!codec->compressor)
        codec->compressor = ZSTD_createCCtx();
    if (!codec->compressor)
        abort();
    size_t max_len = data.len - data.len / 32;
    char *room = buf_reserve(out, 1 + max_len);
    size_t len =
        ZSTD_compressCCtx(codec->compressor, room + 1, max_len, data.data, data.len, ZSTD_LEVEL);
    if (ZSTD_isError(len))
        return false;
    *room = METHOD_ZSTD;
    buf_commit(out, 1 + len);
    return true;
}

void piece_compress(struct piece_codec *codec, struct bytes data, struct buf *out)
{
    if (data.len >= MIN_COMPRESSED_BYTES && try_zstd(codec, data, out))
        return;
    buf_add_char(out, METHOD_RAW);
    buf_add(out, data.data, data.len);
}

bool piece_decompress(struct piece_codec *codec, struct bytes stored, size_t max_len,
                      struct buf *out)
{
    if (!stored.len)
        return false;
    struct bytes body = bytes_after(stored, 1);
    if (*stored.data == METHOD_RAW && body.len <= max_len) {
        buf_add(out, body.data, body.len);
        return true;
    }
    unsigned long long len = ZSTD_getFrameContentSize(body.data, body.len);
    if (*stored.data != METHOD_ZSTD || len > max_len)
        return false;
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    if (!codec->decompressor)
        abort();
    char *room = buf_reserve(out, len);
    bool is_whole = ZSTD_decompressDCtx(codec->decompressor, room, len, body.data, body.len) == len;
    buf_commit(out, is_whole ? len : 0);
    return is_whole;
}

void piece_codec_free(struct piece_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    hasher_free(&codec->hasher);
    *codec = (struct piece_codec){0};
}

bool pack_id_is_same(struct pack_id a, struct pack_id b)
{
    return a.log == b.log && a.seq == b.seq && a.part == b.part;
}

bool piece_ref_is_same(const struct piece_ref *a, const struct piece_ref *b)
{
    return pack_id_is_same(a->pack, b->pack) && a->offset == b->offset && a->length == b->length &&
           memcmp(a->digest, b->digest, DIGEST_BYTES) == 0;
}

bool repo_report_progress(const struct repo *repo, struct error *err)
{
    return !repo->on_progress || repo->on_progress(repo->arg, err);
}
