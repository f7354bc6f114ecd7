/* The numbers and strings that packs and nodes are made of. */
#pragma once

#include "lib/util/buf.h"

void encode_varint(struct buf *out, uint64_t value);             /* LEB128 */
void encode_fixed(struct buf *out, uint64_t value, size_t size); /* little-endian */

/* Reading what is not there, or is out of range, gives 0, "" or NULL, and sets `is_malformed`. */
struct decoder {
    struct bytes rest;
    bool is_malformed;
};

uint64_t decode_varint(struct decoder *decoder, uint64_t max);
uint64_t decode_fixed(struct decoder *decoder, size_t size);
const char *decode_bytes(struct decoder *decoder, size_t size);
void decode_copy(struct decoder *decoder, void *out, size_t size);
const char *decode_text(struct decoder *decoder); /* up to a NUL */
