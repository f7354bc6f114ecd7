/* The writable / of a sandbox with root: an overlay of its image, with the directories of overlay.h
 * beside workspace/ and tmp/ on its volume. */
#pragma once

#include "worker/backend/bubblewrap/overlay.h"

/* `volume` is the directory with workspace/ and tmp/, `disk` its loop device or -1, and `image` the
 * image's root directory. `base` is the host's id of the sandbox's root. */
bool rootfs_prepare(struct overlay *overlay, int volume, int disk, int image, uid_t base,
                    struct error *err);

/* In the sandbox's mount namespace, with the volume at `mount_point`. Async-signal-safe. Fails with
 * errno. */
bool rootfs_mount(const struct overlay *overlay, const char *mount_point);

/* A detached read-only mount of a directory, or -1 with errno. */
int rootfs_clone_tree(int dir, const char *path);
