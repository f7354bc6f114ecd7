/* Where a path leads. Links are followed here, one name at a time, and never by the kernel, so that
 * none leaves the workspace even while another process changes them. */
#pragma once

#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"

struct place {
    int dir;          /* the folder that holds it, opened with O_PATH */
    char *path;       /* absolute, and without links */
    const char *name; /* in `dir` */
    bool exists;
    struct stat status;
    int new_folders; /* how many of the folders above it were made */
};

#define AUTO_PLACE CLEANUP(place_free)
#define NO_PLACE                                                                                   \
    {                                                                                              \
        .dir = -1                                                                                  \
    }

/* `path` is absolute and clean. With `for_writing`, the last name need not exist, and the folders
 * above it are made. A NOT_FOUND error names a similar path, if there is one. */
bool place_find(struct place *place, const struct file_job *job, const char *path, bool for_writing,
                struct error *err);

/* After a failed write: removes the folders that place_find made, if they are still empty. */
void place_remove_new_folders(const struct place *place, const struct file_job *job);

/* Opens a place that must be a regular file. Returns -1 on failure. */
int place_open(const struct place *place, int flags, struct error *err);
int place_open_folder(const struct place *place, struct error *err);

typedef bool fill_fn(void *arg, int fd, struct error *err);

/* Has `fill` write a new file, which then takes the place, and the mode of what was there. Until
 * then the file has no name, so nothing is left of it if the process is killed. */
bool place_replace(const struct place *place, struct file_job *job, fill_fn *fill, void *arg,
                   struct error *err);
void place_free(struct place *place);
