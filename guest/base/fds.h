/* Descriptors that the guest and its children share or open alike. */
#pragma once

#include "lib/fs/fs.h"

/* Makes a pipe whose end number `own_end` is non-blocking. */
bool pipe_open(int ends[2], int own_end, struct error *err);

/* Closes every descriptor above standard error except `kept` and storage_child_fd. */
void fds_keep_only(const int *kept, size_t count);

/* Restores any of the owner's permissions that a job removed from WORKSPACE. */
bool workspace_reclaim(void);

/* Reclaims WORKSPACE, and opens it. */
int workspace_open(struct error *err);
