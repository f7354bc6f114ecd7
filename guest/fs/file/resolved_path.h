/* Resolves paths. Links are followed here, one name at a time, and never by the kernel, so that
 * none leaves the workspace even while another process changes them. */
#pragma once

#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"

struct resolved_path {
    int dir;          /* the directory that holds it, opened with O_PATH */
    char *path;       /* absolute, and without links */
    const char *name; /* in `dir` */
    bool exists;
    struct stat status;
    int new_dirs; /* how many of the directories above it were made */
};

#define AUTO_RESOLVED_PATH CLEANUP(resolved_path_free)
#define NO_RESOLVED_PATH ((struct resolved_path){.dir = -1})

/* `path` is absolute and clean. With `for_writing`, the last name need not exist, and the
 * directories above it are made. A NOT_FOUND error names a similar path, if there is one. */
bool resolved_path_find(struct resolved_path *target, const struct file_job *job, const char *path,
                        bool for_writing, struct error *err);

/* After a failed write: removes the directories that resolved_path_find made, if they are still
 * empty.
 */
void resolved_path_remove_new_dirs(const struct resolved_path *target, const struct file_job *job);

/* Fails unless it is a regular file. Returns -1 on failure. */
int resolved_path_open(const struct resolved_path *target, int flags, struct error *err);
int resolved_path_open_dir(const struct resolved_path *target, struct error *err);

typedef bool fill_fn(void *arg, int fd, struct error *err);

/* Has `fill` write a new file, which then replaces the target and takes its mode. Until
 * then the file has no name, so nothing is left of it if the process is killed. */
bool resolved_path_replace(const struct resolved_path *target, struct file_job *job, fill_fn *fill,
                           void *arg, struct error *err);
void resolved_path_free(struct resolved_path *target);
