#include "worker/snapshot/tree/encoding.h"

#include <endian.h>
#include <string.h>

#define MAX_VARINT_BYTES 10

void encode_varint(struct buf *out, uint64_t value)
{
    unsigned char *room = (unsigned char *)buf_reserve(out, MAX_VARINT_BYTES);
    size_t len = 0;
    for (; value >= 0x80; value >>= 7)
        room[len++] = (unsigned char)(value | 0x80);
    room[len++] = (unsigned char)value;
    buf_commit(out, len);
}

void encode_fixed(struct buf *out, uint64_t value, size_t size)
{
    uint64_t little = htole64(value);
    buf_add(out, &little, size);
}

const char *decode_bytes(struct decoder *decoder, size_t size)
{
    if (size > decoder->rest.len) {
        decoder->is_malformed = true;
        return NULL;
    }
    const char *data = decoder->rest.data;
    decoder->rest = (struct bytes){data + size, decoder->rest.len - size};
    return data;
}

uint64_t decode_varint(struct decoder *decoder, uint64_t max)
{
    uint64_t value = 0;
    for (size_t i = 0; i < MAX_VARINT_BYTES; i++) {
        const char *byte = decode_bytes(decoder, 1);
        if (!byte)
            break;
        value |= (uint64_t)(*byte & 0x7f) << (7 * i);
        if (value > max)
            break;
        if (!(*byte & 0x80))
            return value;
    }
    decoder->is_malformed = true;
    return 0;
}

void decode_copy(struct decoder *decoder, void *out, size_t size)
{
    const char *data = decode_bytes(decoder, size);
    if (data)
        memcpy(out, data, size);
}

uint64_t decode_fixed(struct decoder *decoder, size_t size)
{
    uint64_t little = 0;
    decode_copy(decoder, &little, size);
    return le64toh(little);
}

const char *decode_text(struct decoder *decoder)
{
    const char *text = decode_bytes(decoder, strnlen(decoder->rest.data, decoder->rest.len) + 1);
    return text ? text : "";
}
