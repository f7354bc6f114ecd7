/* Describes the entries of directories. */
#pragma once

#include "guest/fs/file/resolved_path.h"

/* Both return a new file_entry: with its name, type and size, or with all its members. `path` is
 * the entry's own. */
json_object *entry_summarize(int dir, const char *name);
json_object *entry_describe(struct file_job *job, int dir, const char *name, const char *path);

/* Sets the answer's `entry`. */
void entry_report(struct file_job *job, const struct resolved_path *target);
