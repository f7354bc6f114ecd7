/* Where a path leads, even if its end is yet to be created. */
#pragma once

/* Follows the links in as much of an absolute path as exists. The caller frees the result. */
char *real_path_of(const char *path);
