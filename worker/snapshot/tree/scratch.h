/* Temporary storage for one operation: in memory while it is small, and then in an unlinked file.
 * What it holds is named by a piece_ref whose log is 0, and that has no digest. */
#pragma once

#include "worker/snapshot/tree/pack.h"

/* Set the first two, and zero the rest. */
struct scratch {
    struct store *store; /* whose directory for spools gets the file */
    int64_t max_bytes;
    int64_t size;
    struct buf memory; /* the first bytes */
    struct spool file; /* the others */
};

bool piece_is_temporary(const struct piece_ref *ref);

/* Stores at least one byte, and sets *ref. If *ref is temporary, it may be overwritten. Fails with
 * TOO_LARGE past the limit. */
bool scratch_put(struct scratch *scratch, struct bytes data, struct piece_ref *ref,
                 struct error *err);

/* Appends what was put. */
bool scratch_get(struct scratch *scratch, const struct piece_ref *ref, struct buf *out,
                 struct error *err);
void scratch_free(struct scratch *scratch);

/* Opens an unlinked file, and reads or writes all of a range of it. */
bool scratch_file_open(struct spool *file, const struct store *store, struct error *err);
bool scratch_file_read(struct spool *file, int64_t offset, void *data, size_t len,
                       struct error *err); /* zeros where nothing was written */
bool scratch_file_write(struct spool *file, int64_t offset, struct bytes data, struct error *err);
