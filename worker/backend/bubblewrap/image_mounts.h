/* Mounts on top of an image. bwrap follows symlinks in a mount's target while the host's files are
 * still in its view, so it is only given targets that have none. */
#pragma once

#include "worker/backend/image/cache.h"

struct image_mount {
    char *source;
    char *target; /* as it was asked for */
    bool is_file;
    bool is_writable;
    bool is_optional; /* it is left out if the image's symlinks misdirect it */

    /* Set by image_mounts_resolve. */
    char *resolved; /* relative; NULL if the mount is left out */
    bool is_nested; /* its mount point is in another mount, not in the image */
};

/* In the order in which they are made. Zero-initialise it. */
struct image_mounts {
    struct image_mount *items;
    size_t count;
};

#define AUTO_IMAGE_MOUNTS CLEANUP(image_mounts_free)

struct image_mount *image_mounts_add(struct image_mounts *mounts, const char *source,
                                     const char *target);
void image_mounts_add_profile(struct image_mounts *mounts, const struct sandbox_spec *spec);

/* Follows the image's symlinks within the image. Fails if they lead a mount to the root, into one
 * of image_empty_dirs, or into or over another mount. Leaves out those that later ones hide. */
bool image_mounts_resolve(struct image_mounts *mounts, const struct image *image,
                          struct error *err);

/* Adds them to bwrap's arguments. */
void image_mounts_push(const struct image_mounts *mounts, json_object *args);
void image_mounts_free(struct image_mounts *mounts);
