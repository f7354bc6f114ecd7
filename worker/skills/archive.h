/* Users' archives: zip, tar, tar.gz and tar.zst. */
#pragma once

#include "worker/skills/tree.h"

/* Adds the entries of the archive in the file `fd`. One that is truncated anywhere, or fails a
 * checksum, is INVALID_SKILL. */
bool skill_tree_add_archive_file(struct skill_tree *tree, int fd, struct error *err);
