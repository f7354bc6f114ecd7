/* Copies a file or a tree to another file system, as `mv` does: with modes, times, holes, and the
 * owners and extended attributes that this user may set. It follows no link and enters no mount. */
#pragma once

#include "guest/fs/file/resolved_path.h"

/* Makes the copy as `name` in `dir`. After a failure the caller removes it. */
bool copy_tree(const struct file_job *job, const struct resolved_path *source, int dir,
               const char *name, struct error *err);
