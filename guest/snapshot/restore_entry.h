/* The parts of restore_apply that work on one entry. Those without an error set errno. */
#pragma once

#include "guest/snapshot/restore.h"
#include "lib/fs/fs.h"

struct entry_status {
    mode_t mode;
    struct timespec mtime;
    bool is_mount;
};

/* It does not follow a link. */
bool restore_stat(int dir, const char *name, struct entry_status *status);

/* Leaves an entry that its owner may write with exactly these user attributes. Here and below,
 * *dropped counts those that the file system cannot hold. */
bool restore_xattrs(int fd, struct bytes xattrs, bool is_new, int64_t *dropped);

/* Gives an entry, which is neither a directory nor a mount, the attributes. */
bool restore_attributes(int dir, const char *name, const struct attributes *attributes,
                        int64_t *dropped);

/* The same for the owner alone, which only a sandbox with root sets, and for the time alone. With
 * the name "", the owner is that of `dir`. Setting it clears a file's set-id bits. */
bool restore_owner(int dir, const char *name, const struct attributes *attributes);
bool restore_time(int dir, const char *name, const struct attributes *attributes);

/* A regular file that is being written. */
struct restore_file {
    int fd;
    int64_t size;       /* that it has now */
    int64_t old_size;   /* up to here it may have content from before */
    int64_t offset;     /* of the next chunk */
    int64_t zeros_from; /* from here to `offset` it must read as zeros */
    uint32_t mode;
    bool needs_chmod;
    struct timespec mtime;
    struct restore_chunk *chunks; /* those that are not holes */
    size_t chunk_count;
};

/* Fails with EEXIST if the name is taken. */
bool restore_file_create(struct restore_file *file, int dir, const char *name,
                         const struct attributes *attributes, int64_t *dropped);

/* Opens an existing file, to patch it. */
bool restore_file_open(struct restore_file *file, int dir, const char *name,
                       const struct attributes *attributes, int64_t *dropped);

/* Takes CHANGE_DATA, CHANGE_HOLE or CHANGE_REUSE. */
bool restore_file_add(struct restore_file *file, const struct change *chunk, struct error *err);

/* Sets its length, mode and time. */
bool restore_file_finish(struct restore_file *file);

void restore_file_close(struct restore_file *file);
