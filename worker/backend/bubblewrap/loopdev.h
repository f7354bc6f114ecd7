/* Loop devices with ext4 on them. The kernel frees a device, and closes its image, once it is
 * neither open nor mounted. These return a descriptor, or -1 with errno. */
#pragma once

/* Puts `image` behind a free device, which is read-only if `image` is. */
int loopdev_attach(int image, int *number);

/* Opens a device, if it is still that of `image`. */
int loopdev_reopen(int number, int image);

enum loopdev_access {
    LOOPDEV_WRITE,
    LOOPDEV_VIEW, /* a read-only mount of a file system that is mounted for writing too */
    LOOPDEV_READ, /* of a read-only device */
};

/* A detached mount, for move_mount. The mounts of one device share its caches. */
int loopdev_mount(int number, enum loopdev_access access);
