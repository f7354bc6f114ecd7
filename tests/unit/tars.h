/* Tars in memory, for unit tests and fuzz targets. */
#pragma once

#include "lib/fs/tree.h"

static inline bool read_once(void *arg, struct bytes *data, struct error *err)
{
    (void)err;
    *data = *(struct bytes *)arg;
    ((struct bytes *)arg)->len = 0;
    return true;
}

static inline bool unpack(struct bytes tar, int root, struct tar_totals *totals, struct error *err)
{
    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new((struct source){read_once, &tar});
    return tree_unpack(reader, root, 0, err) && tar_reader_finish(reader, totals, err);
}

/* For a listing that nobody cancels. */
static inline bool always(const void *arg, struct error *err)
{
    (void)arg;
    (void)err;
    return true;
}
