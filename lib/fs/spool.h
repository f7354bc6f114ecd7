/* A temporary file that is hashed as it is written. It is deleted unless a store publishes it. */
#pragma once

#include "lib/fs/tar.h"
#include "lib/util/digest.h"

#define SPOOL_PREFIX "spool-"
#define SPOOL_DIGITS 24 /* after the prefix */

struct spool {
    int fd;
    char *path; /* NULL before spool_open */
    int64_t size;
    bool durable; /* for a directory store to rename; else unlinked at once, so no crash leaks it */
    int64_t flushed; /* the bytes for which writeback has started */
    struct hasher hasher;

    void (*on_sent)(void *arg, int64_t bytes); /* optional; reports the progress of a long upload */
    void *arg;
};

#define AUTO_SPOOL CLEANUP(spool_free)

/* I/O errors are STORE_FAILED or DISK_FULL. */
bool spool_open(struct spool *spool, const char *dir, struct error *err);
struct sink spool_sink(struct spool *spool);
bool spool_write(struct spool *spool, struct bytes data, struct error *err);

/* The digest of what was written since the last call. */
struct digest spool_digest(struct spool *spool);

/* Copies a part of what was written. */
bool spool_copy(struct spool *spool, int64_t offset, int64_t len, struct sink sink,
                struct error *err);
void spool_free(struct spool *spool);
