/* Where a new sandbox keeps /workspace and /tmp: in its directory, on a disk, or on an overlay of a
 * layer and a disk. With root, the changes to / are kept beside them. */
#pragma once

#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/overlay.h"

#define VOLUME_DIR "volume" /* in the sandbox's directory */

struct volume {
    struct disk_mount disk; /* its mount is -1 if there is none */
    struct overlay overlay;
    struct overlay rootfs; /* of a sandbox with root, which has no other overlay */

    /* A directory beside the roots of a future layer, or -1. There the guest lists the chunks of
     * large files, so that a fork can save a change to one without sending all of it. */
    int chunk_lists;
};

#define VOLUME_NONE ((struct volume){{-1, -1}, OVERLAY_NONE, OVERLAY_NONE, -1})

/* Also makes the sandbox's directory. For a profile with root, `image` is the image's root
 * directory, or -1 for an empty one. */
bool volume_create(struct volume *volume, const struct bubblewrap *self,
                   const struct sandbox_spec *spec, int image, struct error *err);
void volume_close(struct volume *volume);

/* Whether volume_mount has anything to do. */
bool volume_needs_mount(const struct volume *volume);

/* In the sandbox's mount namespace, from the sandbox's directory. It may change the working
 * directory. Async-signal-safe. Fails with errno. */
bool volume_mount(const struct volume *volume);

/* The parent of workspace/ and tmp/ once it is mounted, relative to the sandbox's directory. */
const char *volume_roots_dir(const struct volume *volume);
