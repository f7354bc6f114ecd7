#include "lib/fs/zstd_stream.h"

#include <zstd.h>

#define BLOCK_SIZE ((size_t)(256 * KIB))

/* zstd consumes a frame's last byte only after it has output the whole frame. */
static bool read_block(void *arg, struct bytes *data, struct error *err)
{
    struct decompressor *self = arg;
    ZSTD_outBuffer out = {self->block, BLOCK_SIZE};
    while (!out.pos) {
        if (!self->unread.len && !self->compressed.read(self->compressed.arg, &self->unread, err))
            return false;
        if (!self->unread.len)
            break;
        ZSTD_inBuffer in = {self->unread.data, self->unread.len};
        size_t remaining = ZSTD_decompressStream(self->context, &out, &in);
        if (ZSTD_isError(remaining))
            return error_set(err, ERROR_DAMAGED, "%s", ZSTD_getErrorName(remaining));
        self->is_at_frame_end = !remaining;
        self->unread = bytes_after(self->unread, in.pos);
    }
    *data = (struct bytes){self->block, out.pos};
    return out.pos || self->is_at_frame_end || error_set(err, ERROR_DAMAGED, "it is truncated");
}

struct source decompressor_source(struct decompressor *decompressor)
{
    decompressor->context = ZSTD_createDCtx();
    decompressor->block = mem_resize(NULL, BLOCK_SIZE);
    if (!decompressor->context)
        abort();
    return (struct source){read_block, decompressor};
}

void decompressor_free(struct decompressor *decompressor)
{
    ZSTD_freeDCtx(decompressor->context);
    free(decompressor->block);
}
