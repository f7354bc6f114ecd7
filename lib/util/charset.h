/* The encodings of text files: UTF-8, UTF-16 and UTF-32, and Windows-1252 for the bytes that are
 * none of these. A static guest has no iconv. */
#pragma once

#include "lib/util/buf.h"

struct charset {
    size_t width; /* of a code unit: 1, 2 or 4 */
    size_t mark;  /* the length of the file's byte-order mark */
    bool big_endian;
    bool has_legacy; /* charset_decode has seen a Windows-1252 byte */
};

/* Detects a file's charset from its byte-order mark. The default is UTF-8. */
struct charset charset_from_bom(struct bytes start);

/* The same for a file known to be text: also detects UTF-16 and UTF-32 by their zero bytes. */
struct charset charset_of_text(struct bytes start);
const char *charset_name(const struct charset *charset);

/* Appends at most `room` bytes of UTF-8, and returns how much of `raw` it consumed. Unless
 * `is_end`, it leaves an incomplete last character unconsumed. */
size_t charset_decode(struct buf *out, struct charset *charset, struct bytes raw, size_t room,
                      bool is_end);

/* Appends valid UTF-8 as UTF-8, UTF-16 or UTF-32, by the charset's width. */
void charset_encode(struct buf *out, const struct charset *charset, struct bytes text);

/* Appends a whole text file as UTF-8 without a byte-order mark. Returns the name of its charset. */
const char *utf8_from_file(struct buf *out, struct bytes file);
