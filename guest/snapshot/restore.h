/* Applies a worker's change stream to the sandbox's files, while no process is alive. It blocks,
 * changes no state of the process, such as its umask, and uses bounded memory. */
#pragma once

#include "lib/util/js.h"
#include "proto/changes.h"

struct restore_chunk {
    unsigned char digest[DIGEST_BYTES];
    int64_t length;
};

struct restore_target {
    int top;                  /* the directory that paths are relative to */
    const char *const *roots; /* and NULL. They exist, and keep their modes. ROOTFS is `top`. */

    /* Called for each file that was written in more than one chunk, with those that are not holes,
     * so that the next save can reuse them. `inode` is the file's st_ino. May be NULL. */
    void (*on_chunks)(void *arg, const char *path, uint64_t inode,
                      const struct restore_chunk *chunks, size_t count);
    void *arg;

    /* An array that gets the stream's paths that a mount hides. What the stream has there is put at
     * path_set_aside, so the files then differ from those that the worker has sent. */
    json_object *covered;

    int64_t *dropped_xattrs; /* counts those that the file system cannot hold */
};

bool restore_apply(const struct restore_target *target, struct source changes, struct error *err);
