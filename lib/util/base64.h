/* Lenient base64. OpenSSL's decoder accepts neither the URL-safe alphabet nor missing padding, and
 * does not report the position of an error. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

void base64_encode(struct buf *out, struct bytes data);

/* Appends the decoded bytes. Takes both alphabets, white space, and padding or none. */
bool base64_decode(struct buf *out, struct bytes text, struct error *err);

/* The same, but `text` may also be a data URI. Its media type, if any, is stored in *mime for the
 * caller to free. `mime` may be NULL. */
bool base64_decode_uri(struct buf *out, struct bytes text, char **mime, struct error *err);
