/* Gives a file new contents, and keeps its mode and owner. */
#pragma once

#include "guest/fs/file/resolved_path.h"

/* The starts of the names under which a file waits to be renamed into place. */
#define TMP_PREFIX ".boxfleet-"
#define TMP_PREFIX_OF_NEW TMP_PREFIX "new-" /* if it replaces nothing */

/* A new such name, for the caller to free. */
char *replace_tmp_name(const struct resolved_path *target);

typedef bool fill_fn(void *arg, int fd, struct error *err);

/* Has `fill` write a new file, which has no name until it is complete, and then replaces the target
 * atomically. Where that is not allowed, or would change the owner, the new file is copied over the
 * target in place. Sets the answer's `size`. */
bool replace_file(const struct resolved_path *target, struct file_job *job, fill_fn *fill,
                  void *arg, struct error *err);

/* Applies the job's `permissions` and `xattrs`, if it has any, to the target's open file. */
bool replace_set_attributes(const struct resolved_path *target, const struct file_job *job, int fd,
                            struct error *err);
