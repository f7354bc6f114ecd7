/* Compare-and-swap of a document in a directory store, which a paused writer can neither block nor
 * corrupt.
 *
 * A writer makes a private directory under STORE_WRITERS, removes those of the document's other
 * writers, compares, and then commits by a rename out of or into its directory. Of two writers, at
 * least one sees the other's directory. Once it has removed that, the other's rename has either
 * happened, which the comparison shows, or can only fail.
 *
 * The document's lock file only keeps running writers from aborting each other, so it is safe to
 * break a lock that is held for too long. */
#pragma once

#include "lib/util/error.h"

/* Zero-initialise it. */
struct dir_cas {
    char *path;    /* of the document */
    char *own_dir; /* this writer's directory */
    int lock;
};

#define AUTO_DIR_CAS CLEANUP(dir_cas_end)

/* Aborts every other writer of the document, whose directory must exist. The caller reads and
 * compares the document afterwards. */
bool dir_cas_begin(struct dir_cas *cas, const char *root, const char *key, struct error *err);

/* These commit, or fail with CONFLICT if a later writer has aborted this one. `file` is moved, and
 * must be on the store's file system. */
bool dir_cas_replace(struct dir_cas *cas, const char *file, struct error *err);
bool dir_cas_remove(struct dir_cas *cas, struct error *err);

void dir_cas_end(struct dir_cas *cas);
