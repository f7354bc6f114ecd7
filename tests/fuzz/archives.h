/* What the targets that read archives share. */
#pragma once

#include "tests/fuzz/fuzz.h"
#include "tests/unit/tars.h"

/* scripts/fuzz makes this a small, empty file system, and all others but one read-only. */
#define SCRATCH "/dev/shm/boxfleet-fuzz"

/* Mutations seldom leave an archive readable. So an input that starts with '#' is read as lines
 * of "TYPE PATH TEXT", which are packed, and in any other the checksums of tar headers are fixed.
 * TYPE is f, x (executable), d, l, h (hard link) or p (pipe). TEXT is a content or a target. */
void archive_from(struct buf *archive, struct bytes input);

/* Opens a new, empty SCRATCH/root. */
int root_open(void);

/* Removes it, and asserts that nothing around it has changed. */
void root_close(int *root);
