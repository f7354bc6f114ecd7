/* Reading the `source` of a register job. */
#pragma once

#include "worker/session/job_run.h"
#include "worker/skills/listing.h"

/* Fills and sorts the listing. If the source is a directory in the sandbox, *dir gets its absolute
 * path, for the caller to free. Blocks. */
bool register_read_source(struct job_run *job, struct listing *listing, char **dir,
                          struct error *err);
