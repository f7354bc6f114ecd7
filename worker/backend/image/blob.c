#include "worker/backend/image/blob.h"

#include <string.h>
#include <unistd.h>

#include "lib/util/text.h"

#define BLOCK_BYTES ((size_t)(256 * KIB))
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

static bool read_stored(void *arg, struct bytes *data, struct error *err)
{
    struct image_blob *blob = arg;
    ssize_t len = read(blob->fd, blob->input, BLOCK_BYTES);
    if (len < 0)
        return error_system(err, "reading it");
    *data = (struct bytes){blob->input, (size_t)len};
    hasher_add(&blob->stored_hasher, data->data, data->len);
    return true;
}

/* A file may have several members, as eStargz layers do. */
static bool read_gzip(void *arg, struct bytes *data, struct error *err)
{
    struct image_blob *blob = arg;
    z_stream *gzip = &blob->gzip;
    gzip->next_out = (Bytef *)blob->gzip_output;
    gzip->avail_out = BLOCK_BYTES;
    while (gzip->avail_out == BLOCK_BYTES) {
        if (!gzip->avail_in) {
            if (!read_stored(blob, data, err))
                return false;
            if (!data->len)
                return blob->is_at_member_end || error_set(err, ERROR_DAMAGED, "it is truncated");
            gzip->next_in = (Bytef *)blob->input;
            gzip->avail_in = (uInt)data->len;
        }
        if (blob->is_at_member_end)
            inflateReset(gzip);
        int status = inflate(gzip, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_set(err, ERROR_DAMAGED, "gzip: %s", gzip->msg ? gzip->msg : "damaged");
        blob->is_at_member_end = status == Z_STREAM_END;
    }
    *data = (struct bytes){blob->gzip_output, BLOCK_BYTES - gzip->avail_out};
    return true;
}

static bool is_compressed(const struct image_blob *blob)
{
    return blob->content.read != read_stored;
}

static bool read_content(void *arg, struct bytes *data, struct error *err)
{
    struct image_blob *blob = arg;
    if (!blob->content.read(blob->content.arg, data, err))
        return false;
    if (is_compressed(blob))
        hasher_add(&blob->content_hasher, data->data, data->len);
    return true;
}

static bool has_magic(int fd, const char *magic)
{
    char start[8];
    size_t len = strlen(magic);
    return pread(fd, start, len, 0) == (ssize_t)len && memcmp(start, magic, len) == 0;
}

struct source image_blob_source(struct image_blob *blob)
{
    blob->input = mem_resize(NULL, BLOCK_BYTES);
    blob->content = (struct source){read_stored, blob};
    if (has_magic(blob->fd, "\x28\xb5\x2f\xfd")) {
        blob->zstd.compressed = blob->content;
        blob->content = decompressor_source(&blob->zstd);
    } else if (has_magic(blob->fd, "\x1f\x8b\x08")) {
        if (inflateInit2(&blob->gzip, GZIP_WINDOW_BITS) != Z_OK)
            abort();
        blob->gzip_output = mem_resize(NULL, BLOCK_BYTES);
        blob->content = (struct source){read_gzip, blob};
    }
    return (struct source){read_content, blob};
}

bool image_digest_check(struct digest actual, const char *expected, struct error *err)
{
    return !expected || text_equal(actual.text, expected) ||
           error_set(err, ERROR_DAMAGED, "it is damaged: its digest is %s, not %s", actual.text,
                     expected);
}

bool image_blob_verify(struct image_blob *blob, const char *digest, const char *content_digest,
                       struct error *err)
{
    struct digest stored = hasher_finish(&blob->stored_hasher);
    struct digest content = is_compressed(blob) ? hasher_finish(&blob->content_hasher) : stored;
    return image_digest_check(stored, digest, err) &&
           image_digest_check(content, content_digest, err);
}

void image_blob_free(struct image_blob *blob)
{
    if (blob->gzip_output)
        inflateEnd(&blob->gzip);
    decompressor_free(&blob->zstd);
    hasher_free(&blob->stored_hasher);
    hasher_free(&blob->content_hasher);
    free(blob->gzip_output);
    free(blob->input);
}
