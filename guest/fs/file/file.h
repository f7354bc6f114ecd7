/* Performs a file job, in the shim. proto/guest.h has the request and the answer. */
#pragma once

#include <stdatomic.h>

#include "lib/util/js.h"

/* Writes the answer to `output` as a message of frame.h. With `as_blob`, only the content goes
 * there, and a NUL and the answer to `errors`. `input` has a write's content, or a watch's watcher.
 * False, with no answer, if it ended early because `stop` was set. `user` is the job's, or NULL,
 * and the caller has assumed its identity. */
bool file_perform(const json_object *request, const char *user, int input, int output, int errors,
                  const atomic_bool *stop);

bool file_may_write(const json_object *request);
