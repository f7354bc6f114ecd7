/* The names of attachments in an inbox. */
#pragma once

#include "lib/util/js.h"

/* A safe base name for what a user called a file, for the caller to free. It keeps its script and
 * its extension. A file with no name at all gets one with the extension of `mime`, which may be
 * NULL. */
char *attachment_name(struct bytes given, const char *mime);

/* `name`, or if that is in `taken` then NAME-2.EXT and so on. Adds it to `taken`, an object. */
char *attachment_claim(json_object *taken, const char *name);
