/* MIME type detection for attachments. libmagic would add an 8 MB database and a large parser of
 * untrusted bytes, to tell apart the few types that a model's API cares about. */
#pragma once

#include "lib/util/buf.h"

#define MIME_HEAD 512 /* the bytes that mime_detect wants */

/* An unambiguous signature wins, since a model's API rejects an image with the wrong type. Next is
 * the type that the sender `claimed` (or NULL), then the extension. The caller frees the result. */
char *mime_detect(const char *name, struct bytes head, const char *claimed);

const char *mime_media(const char *mime);     /* image, audio or file */
const char *mime_extension(const char *mime); /* with its dot; "" if it is unknown or NULL */
