/* A fork's files: an overlay of a shared layer and the fork's own disk, which has these:
 *
 *     lower/     where the layer is mounted
 *     upper/     what the fork has changed
 *     work/      the kernel's
 *     merged/    where the overlay is mounted */
#pragma once

#include "worker/backend/bubblewrap/disk.h"

#define OVERLAY_DIR "merged"

struct overlay {
    int lower; /* a detached mount; -1 for a sandbox without an overlay */
    int64_t lower_bytes;

    /* For the guest. They are on read-only mounts that are attached nowhere, so that ".." does not
     * lead to the host's files. */
    int lower_view;
    int upper_view;
};

#define OVERLAY_NONE ((struct overlay){.lower = -1, .lower_view = -1, .upper_view = -1})

/* `layer` is the number of an open loop device, and `disk` a new one. */
bool overlay_prepare(struct overlay *overlay, int layer, const struct disk_mount *disk,
                     struct error *err);

/* In the sandbox's mount namespace, with the disk at `mount_point`. Async-signal-safe. Fails with
 * errno. */
bool overlay_mount(const struct overlay *overlay, const char *mount_point);

/* The parts of those two that rootfs.h shares. They fail with errno. */
bool overlay_make_dirs(int dir);
int overlay_open_upper(int disk_number);
bool overlay_mount_with(const struct overlay *overlay, const char *mount_point,
                        const char *options);

void overlay_close(struct overlay *overlay);
