/* A file's extended attributes in the namespace `user.`. */
#pragma once

#include "guest/fs/file/file_job.h"

/* A new object of those that are UTF-8, within a bound. NULL if there are none. */
json_object *xattrs_read(int dir, const char *name);

/* Leaves the open file with exactly those of `wanted`, unless that is NULL. `path` is for errors.
 */
bool xattrs_replace(int fd, const json_object *wanted, const char *path, struct error *err);
