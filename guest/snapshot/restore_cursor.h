/* A current directory for a restore. The directories on its path are open to their owner, and get
 * their modes and times when it leaves them. It follows no link, enters no mount, and holds one
 * descriptor at any depth. */
#pragma once

#include "guest/snapshot/restore_entry.h"

struct cursor_level {
    size_t path_len;
    mode_t mode;
    struct timespec mtime;
    bool needs_chmod;
    bool needs_time;
};

/* Set `top` and `dropped_xattrs`, and `dir` to -1, and zero the rest. */
struct restore_cursor {
    int top;
    int dir;
    struct buf path; /* of `dir`, relative to `top` */
    struct cursor_level *levels;
    size_t depth;
    int64_t *dropped_xattrs; /* for restore_cursor_set */
};

#define AUTO_RESTORE_CURSOR CLEANUP(restore_cursor_free)

enum cursor_purpose {
    CURSOR_READ,
    CURSOR_WRITE,  /* the directory gets its time back */
    CURSOR_CREATE, /* likewise, and what is missing on the way is made, or replaced */
};

/* The path "" finishes every directory. */
bool restore_cursor_move(struct restore_cursor *cursor, const char *path,
                         enum cursor_purpose purpose, struct error *err);

/* Gives the current directory these attributes. A root keeps its mode and owner. */
bool restore_cursor_set(struct restore_cursor *cursor, const struct attributes *attributes,
                        bool is_new, struct error *err);

void restore_cursor_free(struct restore_cursor *cursor);
