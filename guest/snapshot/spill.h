/* A file without a name, for what a pause sets aside beyond its memory. It is on one of the
 * sandbox's disks, and takes at most half of the free space there. Zero-initialise it. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

struct spill {
    bool is_open;
    int fd;
    size_t room;
    size_t len; /* its owner may lower it */
};

/* False if there is no room for it. */
bool spill_add(struct spill *spill, struct bytes data);

/* Replaces `block` with the next bytes from `offset`, which is below `len`. */
bool spill_read(const struct spill *spill, size_t offset, struct buf *block, struct error *err);

void spill_free(struct spill *spill);
