/* A run's input that is too large for its request. It arrives as frames, and is kept in a file
 * without a name on the workspace's disk. */
#pragma once

#include "lib/net/frame.h"
#include "lib/util/error.h"

/* Takes a DATA or END frame. `file` is -1 at first, and the caller closes it. After END it holds
 * all the input, and is positioned at its start. */
bool upload_on_frame(int *file, const struct frame *frame, struct error *err);
