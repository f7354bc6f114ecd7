/* Where a path leads. Links are followed here, one name at a time, and never by the kernel, so that
 * none leaves the workspace even while another process changes them. */
#pragma once

#include "base/fs.h"
#include "guest/file/file.h"

struct place {
    int dir;          /* the folder that holds it, opened with O_PATH */
    char *path;       /* absolute, and without links */
    const char *name; /* in `dir` */
    bool exists;
    struct stat status;
};

#define AUTO_PLACE CLEANUP(place_free)
#define NO_PLACE                                                                                   \
    {                                                                                              \
        .dir = -1                                                                                  \
    }

/* `path` is absolute and clean. With `for_writing`, the last name need not exist, and the folders
 * above it are made. */
bool place_find(struct place *place, const struct file_job *job, const char *path, bool for_writing,
                struct error *err);

/* Opens a place that must be a regular file. Returns -1 on failure. */
int place_open(const struct place *place, int flags, struct error *err);
int place_open_folder(const struct place *place, struct error *err);

typedef bool fill_fn(void *arg, int fd, struct error *err);

/* Has `fill` write a new file, which then takes the place, and the mode of what was there. */
bool place_replace(const struct place *place, struct file_job *job, fill_fn *fill, void *arg,
                   struct error *err);
void place_free(struct place *place);
