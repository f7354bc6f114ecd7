/* Remembers which files in an inbox came from a put, so that expiry removes those and nothing that
 * a job has written. Each turn has a manifest in the workspace, which snapshots keep. */
#pragma once

#include "guest/fs/op.h"

/* Lists the files of the directory `arrived` as the turn's attachments, before they move to its
 * inbox. With `append`, earlier attachments stay listed. */
bool attachments_record(struct op *op, const char *turn, int arrived, bool append,
                        struct error *err);

/* For a turn whose directories are being removed. */
bool attachments_forget(struct op *op, const char *turn, struct error *err);
