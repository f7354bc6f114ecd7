/* Without a terminal, the engine sends a process's output in frames:
 *
 *     stream (1) | zero (3) | length (4, big-endian) | bytes
 */
#include <endian.h>
#include <string.h>

#include "worker/backend/docker/engine.h"

#define HEADER_SIZE 8
#define STANDARD_OUTPUT 1
#define MAX_ERROR_TEXT ((size_t)400)

struct demuxer {
    struct codec codec;
    size_t left; /* of the current frame */
    bool is_output;
    struct buf end;
};

static size_t frame_length(const char *header)
{
    uint32_t len;
    memcpy(&len, header + 4, sizeof len);
    return be32toh(len);
}

static const char *decode(struct codec *codec, struct buf *raw, struct buf *plain,
                          struct buf *raw_out)
{
    struct demuxer *demuxer = (struct demuxer *)codec;
    (void)raw_out;
    while (raw->len >= (demuxer->left ? 1 : HEADER_SIZE)) {
        if (!demuxer->left) {
            if (raw->data[1] || raw->data[2] || raw->data[3])
                return "the engine's stream is damaged";
            demuxer->is_output = raw->data[0] == STANDARD_OUTPUT;
            demuxer->left = frame_length(raw->data);
            buf_consume(raw, HEADER_SIZE);
            continue;
        }
        size_t len = MIN(raw->len, demuxer->left);
        if (!demuxer->is_output) { /* the relay writes to stderr only when it fails */
            if (len < MIN(demuxer->left, MAX_ERROR_TEXT))
                return NULL;
            buf_add_text(&demuxer->end, "the exec said: ");
            backend_quote(&demuxer->end, (struct bytes){raw->data, len}, MAX_ERROR_TEXT);
            return demuxer->end.data;
        }
        buf_add(plain, raw->data, len);
        buf_consume(raw, len);
        demuxer->left -= len;
    }
    return NULL;
}

static void free_demuxer(struct codec *codec)
{
    buf_free(&((struct demuxer *)codec)->end);
    free(codec);
}

struct codec *docker_codec_new(void)
{
    struct demuxer *demuxer = mem_alloc(sizeof *demuxer);
    demuxer->codec = (struct codec){.decode = decode, .free = free_demuxer};
    return &demuxer->codec;
}

void docker_stream_text(struct buf *out, struct bytes stream)
{
    for (size_t at = 0; at + HEADER_SIZE <= stream.len;) {
        size_t len = MIN(frame_length(stream.data + at), stream.len - at - HEADER_SIZE);
        buf_add(out, stream.data + at + HEADER_SIZE, len);
        at += HEADER_SIZE + len;
    }
}
