/* Performs a file job, in the shim. proto/guest.h has the request and the answer. */
#pragma once

#include <stdatomic.h>

#include "lib/util/js.h"

/* Writes the answer to `output` as a message of frame.h. A write's content is in `input`. False,
 * with nothing changed or written, if it ended early because `stop` was set. */
bool file_perform(const json_object *request, int input, int output, const atomic_bool *stop);

bool file_may_write(const json_object *request);
