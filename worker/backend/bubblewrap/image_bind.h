/* Binds an image at /, read-only. bwrap cannot create a mount point there, and an overlay would
 * need privileges. So a directory that lacks one is rebuilt: a tmpfs, with each entry bound into
 * it. */
#pragma once

#include "worker/backend/bubblewrap/image_mounts.h"

struct image_bind {
    int root;         /* the image's directory */
    const char *path; /* of it, as bwrap sees it */
    int64_t user;     /* the owner in `root` of the files that are bwrap's own, or -1 */
};

/* Adds bwrap's arguments for before and after the resolved `mounts`. */
bool image_bind_push(const struct image_bind *bind, const struct image_mounts *mounts,
                     json_object *before, json_object *after, struct error *err);
