/* A change stream: the changes that turn one tree of files, its *base*, into another. A guest sends
 * one to save its files, and a worker to restore them. docs/channel.md has the encoding.
 *
 * Changes apply in order. A path is relative to the sandbox's "/", as in "workspace/a/b", and its
 * parent must be a directory by then. A change that makes an entry replaces whatever had that path,
 * except that CHANGE_DIRECTORY keeps the contents of a directory.
 *
 * The exception is ROOTFS, which holds how the rest of "/" differs from the sandbox's image:
 * "rootfs/etc/passwd" is /etc/passwd. A directory there is merged with the image's, and
 * "rootfs/workspace" and "rootfs/tmp" have only the mode and owner of those roots. */
#pragma once

#include "lib/fs/tar.h"
#include "lib/util/digest.h"

#define ROOTFS "rootfs"

#define MAX_CHANGE_PATH 4000
#define MAX_NAME_BYTES 255
#define MAX_TARGET_BYTES 4095 /* of a symbolic link */
#define MAX_CHUNK_BYTES ((size_t)MIB)
#define MAX_XATTR_BYTES ((size_t)(64 * KIB)) /* of one entry */

/* The numbers are those of the stream. */
enum change_kind {
    CHANGE_END,
    CHANGE_DIRECTORY,  /* path, attributes */
    CHANGE_SYMLINK,    /* path, attributes, and `source` as its target */
    CHANGE_FIFO,       /* path, attributes */
    CHANGE_HARDLINK,   /* path: another name for the file that is now at `source` */
    CHANGE_ATTRIBUTES, /* path, attributes: of an entry whose content stays */
    CHANGE_REMOVE,     /* path, with all below it. It need not exist. */
    CHANGE_COPY,       /* path: what the base has at `source`, with all below it. Only in a save. */

    /* path, attributes. Its chunks follow, and then CHANGE_FILE_END. `source`, unless empty, names
     * the file of the base whose chunks it reuses. In a restore that is always `path`. */
    CHANGE_FILE,
    CHANGE_DATA, /* data: one chunk. In a restore it has its digest too. */
    CHANGE_HOLE, /* length */

    /* digest, length. In a save: a chunk of the file's `source`, or one that this stream has
     * carried. In a restore: the bytes that the file has at this offset already. */
    CHANGE_REUSE,
    CHANGE_FILE_END,

    CHANGE_PROGRESS, /* nothing: the sender is still at work */
    CHANGE_WHITEOUT, /* path, in ROOTFS: an entry that stands for the removal of the image's */
};

/* Unless it is set, the entry belongs to the default user and group of whichever sandbox has it. */
struct owner {
    bool is_set;
    uint32_t user;
    uint32_t group;
};

struct attributes {
    uint32_t mode; /* 07777 */
    int64_t mtime;
    uint32_t mtime_ns;
    uint64_t link_id;    /* shared by the names of a file that has several; else 0 */
    struct bytes xattrs; /* sorted by name; see xattrs_add */
    struct owner owner;
    bool is_in_image;      /* the image has this path too */
    bool has_image_access; /* and the same type, mode and owner there */
};

struct change {
    enum change_kind kind;
    const char *path;
    const char *source;
    struct attributes attributes;
    struct bytes data;
    int64_t length;
    const unsigned char *digest; /* DIGEST_BYTES of SHA-256, or NULL */
};

/* Takes one change, whose pointers are valid only during the call. */
struct change_sink {
    bool (*take)(void *arg, const struct change *change, struct error *err);
    void *arg;
};

/* These turn a change's path into an absolute one, and back. The caller frees the result. */
char *change_path_to_absolute(const char *path);
char *change_path_of_absolute(const char *path);

/* Appends the change's encoding. */
void change_encode(struct buf *out, const struct change *change);

/* Encodes changes into a byte sink. Set `sink`, and zero the rest. It buffers, and flushes at
 * CHANGE_END and CHANGE_PROGRESS. */
struct change_writer {
    struct sink sink;
    struct buf pending;
    struct tar_totals totals; /* changes and bytes so far */
};

#define AUTO_CHANGE_WRITER CLEANUP(change_writer_free)

bool change_write(struct change_writer *writer, const struct change *change, struct error *err);
struct change_sink change_writer_sink(struct change_writer *writer);
void change_writer_free(struct change_writer *writer);

/* Decodes `source` to its end, and passes each change before CHANGE_END to `sink`. It is safe on
 * hostile input: paths are clean and bounded, and chunks come only inside a file. A stream that is
 * malformed or lacks CHANGE_END is DAMAGED. An empty one has no changes. */
bool changes_read(struct source source, struct change_sink sink, struct error *err);

/* Extended attributes are a list of: name, NUL, the value's length in 4 bytes, value. */
void xattrs_add(struct buf *xattrs, const char *name, struct bytes value);

/* Takes the first off the list. False at its end, and for a malformed rest. */
bool xattrs_next(struct bytes *xattrs, const char **name, struct bytes *value);
