/* Resolves paths. The process that does this holds the guest's secret and descriptors, and the
 * kernel would show it those in its own directory of /proc. So links are followed here, by their
 * text and one name at a time, and never by the kernel. No path gets past procfs_is_private, even
 * while another process changes the links. */
#pragma once

#include <sys/sysmacros.h>

#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"

#define DEVICE_NULL makedev(1, 3)

struct resolved_path {
    int dir;          /* the directory that holds it, opened with O_PATH */
    char *path;       /* absolute, and without links */
    const char *name; /* in `dir`; "." for the root */
    bool exists;
    struct stat status;
    int new_dirs; /* how many of the directories above it were made */
};

#define AUTO_RESOLVED_PATH CLEANUP(resolved_path_free)
#define NO_RESOLVED_PATH ((struct resolved_path){.dir = -1})

enum resolve {
    RESOLVE_EXISTING = 0,
    RESOLVE_NEW = 1,  /* the last name need not exist, and the directories above it are made */
    RESOLVE_LINK = 2, /* a link at the end is the target itself */
    RESOLVE_NEW_LINK = RESOLVE_NEW | RESOLVE_LINK,
};

/* `path` is absolute. */
bool resolved_path_resolve(struct resolved_path *target, const char *path, enum resolve how,
                           struct error *err);

/* The same, and a NOT_FOUND error names a similar path, if there is one. */
bool resolved_path_find(struct resolved_path *target, const struct file_job *job, const char *path,
                        enum resolve how, struct error *err);

/* After a failed change: removes the directories that RESOLVE_NEW made, if they are still empty. */
void resolved_path_remove_new_dirs(const struct resolved_path *target);

/* These return -1 on failure. The first opens only a regular file, and the second also the devices
 * that never block, such as /dev/null. */
int resolved_path_open(const struct resolved_path *target, int flags, struct error *err);
int resolved_path_open_data(const struct resolved_path *target, int flags, struct error *err);
int resolved_path_open_dir(const struct resolved_path *target, struct error *err);

/* Resolves a path and appends its file to `out`, if that is a regular one. */
bool resolved_path_read(const char *path, struct buf *out, size_t max_len);

void resolved_path_free(struct resolved_path *target);
