/* Reading the `source` of a register job. */
#pragma once

#include "worker/session/job_run.h"
#include "worker/skills/tree.h"

/* Fills and sorts the tree. If the source is a directory in the sandbox, *dir gets its absolute
 * path, for the caller to free. Blocks. */
bool register_read_source(struct job_run *job, struct skill_tree *tree, char **dir,
                          struct error *err);
