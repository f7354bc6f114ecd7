/* A watcher turns inotify's events into a log, which watch jobs read by position. The guest keeps
 * its two descriptors between jobs, so the kernel queues what happens meanwhile. Only shims use
 * them, as the job's user. */
#pragma once

#include "guest/fs/file/file_job.h"

/* The descriptors that a watch job receives from its input, which is a socket. The second is a file
 * with the watcher_state as JSON. While it has only one byte, the state is unknown. Once it is
 * empty, the guest may close both. */
enum { WATCHER_INOTIFY, WATCHER_STATE, WATCHER_FD_COUNT };

/* clang-format off */
#define WATCHER_STATE_FIELDS(F)                                                                    \
    F(TEXT, path) F(BOOL, recursive) F(INTEGER, user)                                              \
    F(INTEGER, root)  /* the watch descriptor of `path`, or 0 if the tree must be watched anew */  \
    F(CONTENTS, dirs) /* each watch descriptor, to its directory's path below `path` */            \
    F(INTEGER, first) /* the position of the first of `events` */                                  \
    F(OBJECTS, events, .fields = file_event_fields)
MESSAGE(watcher_state, WATCHER_STATE_FIELDS)
/* clang-format on */

struct watcher {
    const struct file_job *job;
    int inotify;
    struct watcher_state state; /* owns its containers */
    bool is_new;                /* nobody expects events from before now */
};

/* Appends the queued events to the log, and watches new directories. Where events may be missing,
 * it logs `overflow`. After a failure the state is still consistent. */
bool watcher_update(struct watcher *watcher, struct error *err);

/* Removes all its watches. */
void watcher_clear(struct watcher *watcher);
