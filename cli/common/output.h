/* Jobs and results for people to read. */
#pragma once

#include "lib/util/js.h"

/* Appends a heading and one line a field. Control characters are escaped, so that a sandbox's
 * output cannot steer the terminal. */
void format_fields(struct buf *out, const char *heading, json_object *record);

/* Appends text with its control characters escaped. */
void format_escaped(struct buf *out, struct bytes text);
