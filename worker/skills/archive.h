/* Users' archives: zip, tar, tar.gz and tar.zst. */
#pragma once

#include "worker/skills/listing.h"

/* Adds the entries of the archive in the file `fd`. One that is truncated anywhere, or fails a
 * checksum, is INVALID_SKILL. */
bool archive_file_list(struct listing *tree, int fd, struct error *err);
