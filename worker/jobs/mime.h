/* What kind of file an attachment is. libmagic would bring a database of 8 MB and a large parser of
 * untrusted bytes, to tell apart the few types that a model's API cares about. */
#pragma once

#include "lib/util/buf.h"

#define MIME_HEAD 512 /* the bytes that mime_detect wants */

/* The file's first bytes decide where they are unmistakable, as a model's API refuses an image
 * under the wrong type. Then comes what the sender `claimed` (or NULL), then the name. Free the
 * result. */
char *mime_detect(const char *name, struct bytes head, const char *claimed);

const char *mime_media(const char *mime);     /* image, audio or file */
const char *mime_extension(const char *mime); /* with its dot; "" if it is unknown or NULL */
