#include "lib/fs/zstd_stream.h"

#include <zstd.h>

#define BLOCK_SIZE ((size_t)(256 * KIB))
#define LEVEL 1 /* the fastest, because a session waits for its checkpoint */

bool compressor_write(struct compressor *compressor, struct bytes data, struct error *err)
{
    if (!compressor->context) {
        compressor->context = ZSTD_createCCtx();
        compressor->block = mem_resize(NULL, BLOCK_SIZE);
        if (!compressor->context)
            abort();
        ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_compressionLevel, LEVEL);
    }
    ZSTD_inBuffer in = {data.data, data.len};
    for (bool more = true; more;) {
        ZSTD_outBuffer out = {compressor->block, BLOCK_SIZE};
        size_t left = ZSTD_compressStream2(compressor->context, &out, &in,
                                           data.len ? ZSTD_e_continue : ZSTD_e_end);
        if (ZSTD_isError(left))
            return error_set(err, ERROR_SYSTEM, "compressing: %s", ZSTD_getErrorName(left));
        if (out.pos && !compressor->sink.write(compressor->sink.arg,
                                               (struct bytes){compressor->block, out.pos}, err))
            return false;
        more = data.len ? in.pos < in.size : left > 0;
    }
    return true;
}

void compressor_free(struct compressor *compressor)
{
    ZSTD_freeCCtx(compressor->context);
    free(compressor->block);
}

static void free_context(ZSTD_DCtx **context)
{
    ZSTD_freeDCtx(*context);
}

bool zstd_decompress(struct source source, struct sink sink, struct error *err)
{
    CLEANUP(free_context) ZSTD_DCtx *context = ZSTD_createDCtx();
    AUTO_FREE char *block = mem_resize(NULL, BLOCK_SIZE);
    if (!context)
        abort();
    size_t remaining = 1; /* 0 at the end of a frame */
    for (struct bytes data; source.read(source.arg, &data, err);) {
        if (!data.len)
            return !remaining || error_set(err, ERROR_DAMAGED, "it is truncated");
        /* zstd consumes a frame's last byte only after it has output the whole frame. */
        for (ZSTD_inBuffer in = {data.data, data.len}; in.pos < in.size;) {
            ZSTD_outBuffer out = {block, BLOCK_SIZE};
            remaining = ZSTD_decompressStream(context, &out, &in);
            if (ZSTD_isError(remaining))
                return error_set(err, ERROR_DAMAGED, "%s", ZSTD_getErrorName(remaining));
            if (out.pos && !sink.write(sink.arg, (struct bytes){block, out.pos}, err))
                return false;
        }
    }
    return false;
}
