/* Descriptors that the guest and its children share or open alike. */
#pragma once

#include "lib/fs/fs.h"

/* Call it before any job runs. */
bool fds_init(struct error *err);

/* For the guest: a new descriptor of the real /dev/null, which root may have replaced with a FIFO
 * or with a link to the guest's memory. -1 with errno on failure. */
int fds_open_null(void);

/* Makes a pipe whose end number `own_end` is non-blocking. Any user can open it again through
 * /dev/fd, as `> /dev/stdout` does. */
bool pipe_open(int ends[2], int own_end, struct error *err);

/* Closes every descriptor above standard error except `kept`, storage_child_fd and lock_fd. */
void fds_keep_only(const int *kept, size_t count);

/* The guest needs more descriptors than the usual soft limit of 1024. A shim restores that limit,
 * so that jobs get the one that the sandbox was started with. */
void fds_raise_limit(void);
void fds_restore_limit(void);

/* A new file with mode 0600 and no name, on the file system of the directory `path`. -1 with errno.
 */
int unnamed_file_open(const char *path);

/* Reads a regular file that is not behind a link. Sets errno, to EINVAL for any other file. */
bool regular_file_read(int dir, const char *name, struct buf *out, size_t max_len);

bool is_mount_point(int dir, const char *name);

/* Restores any of the owner's permissions that a job removed from WORKSPACE. */
bool workspace_reclaim(void);

/* Reclaims WORKSPACE, and opens it. */
int workspace_open(struct error *err);
