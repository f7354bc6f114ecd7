/* What an image adds to a new sandbox: its variables, its mounts, and without `root` a read-only /.
 * The writable one is in rootfs.h. It adds these to the sandbox's directory:
 *
 *     image/                where the image is mounted, for the bwrap of a root worker
 *     passwd  group  hosts  what is mounted over the image's
 *     00-boxfleet.sh        likewise, if the profile has a home */
#pragma once

#include "worker/backend/bubblewrap/bubblewrap.h"

struct image_root {
    struct image image; /* its root is -1 for a sandbox without one */
    int mount;          /* detached, or -1 */

    /* For bwrap, before and after the mounts that every sandbox has. */
    json_object *first_args;
    json_object *last_args;
};

#define IMAGE_ROOT_NONE ((struct image_root){IMAGE_NONE, -1})
#define AUTO_IMAGE_ROOT CLEANUP(image_root_close)

/* A new sandbox's directory: its path, and as bwrap sees them, its path and that of the directory
 * with workspace/ and tmp/. */
struct sandbox_paths {
    const char *dir;
    const char *base;
    const char *roots;
};

/* Waits for the sandbox's image, if it has one. */
bool image_root_acquire(struct image_root *root, const struct bubblewrap *self,
                        const struct sandbox_spec *spec, struct error *err);

/* Holds that image for the sandbox, and sets the other members. */
bool image_root_prepare(struct image_root *root, const struct bubblewrap *self,
                        const struct sandbox_spec *spec, struct sandbox_paths paths,
                        struct error *err);

/* In the sandbox's mount namespace, from the sandbox's directory. Async-signal-safe. Fails with
 * errno. */
bool image_root_mount(const struct image_root *root);
void image_root_close(struct image_root *root);
