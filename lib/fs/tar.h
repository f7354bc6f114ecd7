/* Tar streams, on libarchive. They are in GNU format, which carries names as raw bytes whatever
 * the locale. Reading and writing block. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

struct sink {
    bool (*write)(void *arg, struct bytes data, struct error *err);
    void *arg;
};

struct source {
    /* Returns the next bytes, valid until the next call. A length of 0 means the end. */
    bool (*read)(void *arg, struct bytes *data, struct error *err);
    void *arg;
};

/* A sink that writes to the descriptor at `fd`. */
struct sink sink_to_fd(int *fd);

/* A sink that appends to `buf`, without a bound: for data known to be small. */
struct sink sink_to_buf(struct buf *buf);

enum tar_type { TAR_END, TAR_FILE, TAR_DIR, TAR_SYMLINK, TAR_HARDLINK, TAR_SPECIAL };

struct tar_xattr {
    const char *name;
    struct bytes value;
};

struct tar_region {
    int64_t offset;
    int64_t length;
};

struct tar_entry {
    enum tar_type type;
    const char *path;
    const char *target; /* of a link */
    unsigned mode;
    int64_t size; /* -1 if the archive does not declare it */
    int64_t mtime;
    int64_t owner; /* this and the next are only written */
    int64_t group;
    long mtime_ns;
    bool is_pipe; /* of TAR_SPECIAL */

    /* Only written, and only in pax format. A sparse file lists its regions of data, in order. */
    const struct tar_xattr *xattrs;
    size_t xattr_count;
    const struct tar_region *regions;
    size_t region_count;

    int64_t uid, gid; /* only read */
};

/* A tar truncated between entries reads as complete, so both sides count and compare. */
struct tar_totals {
    int64_t entries;
    int64_t bytes;
};

struct tar_writer;
struct tar_reader;
struct archive;

#define AUTO_TAR_WRITER CLEANUP(tar_writer_cleanup)
#define AUTO_TAR_READER CLEANUP(tar_reader_cleanup)

struct tar_writer *tar_writer_new(struct sink sink);

/* The same in pax format, which also keeps nanoseconds and the high bits of modes. */
struct tar_writer *tar_writer_new_exact(struct sink sink);
bool tar_add(struct tar_writer *writer, const struct tar_entry *entry, struct error *err);

/* A sink for the content of the latest entry, holes included. Short content is padded with zeros.
 */
struct sink tar_content(struct tar_writer *writer);
bool tar_writer_finish(struct tar_writer *writer, struct tar_totals *totals, struct error *err);
void tar_writer_cleanup(struct tar_writer **writer);

/* Errors in the archive are DAMAGED; those of the source keep their code. */
struct tar_reader *tar_reader_new(struct source source);

/* Takes ownership of an open archive of any format. */
struct tar_reader *tar_reader_adopt(struct archive *archive);

/* The entry's strings live until the next call. After the last entry comes one of type TAR_END. */
bool tar_next(struct tar_reader *reader, struct tar_entry *entry, struct error *err);

/* Copies the rest of the current entry. */
bool tar_copy(struct tar_reader *reader, struct sink sink, struct error *err);

/* After TAR_END: whether the tar had an end-of-archive marker. */
bool tar_has_end_mark(struct tar_reader *reader);

/* Reads the source to its end. */
bool tar_reader_finish(struct tar_reader *reader, struct tar_totals *totals, struct error *err);
void tar_reader_cleanup(struct tar_reader **reader);

bool tar_totals_match(struct tar_totals sent, struct tar_totals received, struct error *err);
