/* The names of attachments in an inbox. */
#pragma once

#include "lib/util/js.h"

/* Sanitizes a user's file name into a base name, for the caller to free. Non-ASCII letters and the
 * extension are kept. An empty name becomes "attachment" plus the extension of `mime` (or NULL). */
char *attachment_name(struct bytes given, const char *mime);

/* `name`, or if that is in `taken` then NAME-2.EXT and so on. Adds it to `taken`, an object. */
char *attachment_claim(json_object *taken, const char *name);
