/* Change detection for checkpoints. */
#pragma once

#include <stdatomic.h>

#include "lib/util/error.h"

#define WORKSPACE_STAMP_SIZE 40

/* Writes a text that differs after any later change to the workspace. It hashes each entry's
 * metadata, and the content of files whose times cannot be trusted. Where that is not enough, or
 * would read too much, the stamp is random. It blocks. `overlaps_job` is as in op.h. */
bool workspace_stamp(int workspace, const atomic_bool *overlaps_job,
                     char stamp[WORKSPACE_STAMP_SIZE], struct error *err);
