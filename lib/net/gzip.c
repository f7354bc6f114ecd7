#include "lib/net/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#define WINDOW_WITH_GZIP_HEADER (MAX_WBITS + 16)
#define MEMORY_LEVEL 8
#define STEP_BYTES ((size_t)(64 * KIB))

static z_stream *stream_of(struct gzip *gzip, bool inflates)
{
    if (gzip->stream)
        return gzip->stream;
    gzip->stream = mem_alloc(sizeof *gzip->stream);
    gzip->is_inflating = inflates;
    int status = inflates ? inflateInit2(gzip->stream, WINDOW_WITH_GZIP_HEADER)
                          : deflateInit2(gzip->stream, Z_BEST_SPEED, Z_DEFLATED,
                                         WINDOW_WITH_GZIP_HEADER, MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    if (status != Z_OK) /* out of memory */
        abort();
    return gzip->stream;
}

bool gzip_inflate(struct gzip *gzip, struct bytes *input, struct buf *out, size_t max_len,
                  struct error *err)
{
    z_stream *stream = stream_of(gzip, true);
    stream->next_in = (const Bytef *)input->data;
    stream->avail_in = (uInt)input->len;
    stream->next_out = (Bytef *)buf_reserve(out, max_len);
    stream->avail_out = (uInt)max_len;
    int status = Z_OK;
    while (stream->avail_out && (gzip->is_complete ? stream->avail_in > 0 : status == Z_OK)) {
        if (gzip->is_complete)
            inflateReset(stream);
        status = inflate(stream, Z_NO_FLUSH);
        gzip->is_complete = status == Z_STREAM_END;
    }
    buf_commit(out, max_len - stream->avail_out);
    *input = bytes_after(*input, input->len - stream->avail_in);
    return status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR ||
           error_set(err, ERROR_INVALID_JOB, "the body is not valid gzip: %s",
                     stream->msg ? stream->msg : zError(status));
}

void gzip_deflate(struct gzip *gzip, struct bytes input, bool is_last, struct buf *out)
{
    z_stream *stream = stream_of(gzip, false);
    stream->next_in = (const Bytef *)input.data;
    stream->avail_in = (uInt)input.len;
    do {
        stream->next_out = (Bytef *)buf_reserve(out, STEP_BYTES);
        stream->avail_out = STEP_BYTES;
        deflate(stream, is_last ? Z_FINISH : Z_NO_FLUSH);
        buf_commit(out, STEP_BYTES - stream->avail_out);
    } while (!stream->avail_out);
}

void gzip_free(struct gzip *gzip)
{
    if (gzip->stream)
        (gzip->is_inflating ? inflateEnd : deflateEnd)(gzip->stream);
    free(gzip->stream);
    *gzip = (struct gzip){0};
}
