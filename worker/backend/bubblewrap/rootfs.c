#include "worker/backend/bubblewrap/rootfs.h"

#include <errno.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "worker/backend/bubblewrap/bubblewrap.h"

#define MAX_TRIES 100

/* The guest reads the changes from upper/, so each must be whole there and at its own path. */
#define OPTIONS                                                                                    \
    "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off,index=off,metacopy=off,xino=on"

/* Other users of the sandbox need /workspace and /tmp. The volume is closed to the host's users, as
 * it may come to hold set-id files. */
static bool set_owners(int volume, uid_t base)
{
    static const struct {
        const char *name;
        uid_t owner;
        mode_t mode;
    } dirs[] = {
        {".", 0, 0700},
        {"upper", 0, 0755},
        {"workspace", BWRAP_DEFAULT_USER, 0755},
        {"tmp", BWRAP_DEFAULT_USER, 01777},
    };
    for (size_t i = 0; i < COUNT_OF(dirs); i++)
        if (fchownat(volume, dirs[i].name, base + dirs[i].owner, base + dirs[i].owner, 0) != 0 ||
            fchmodat(volume, dirs[i].name, dirs[i].mode, 0) != 0)
            return false;
    return true;
}

int rootfs_clone_tree(int dir, const char *path)
{
    struct mount_attr attributes = {MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                                    .propagation = MS_PRIVATE};
    AUTO_FD int tree = open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0
               ? fd_steal(&tree)
               : -1;
}

static int open_view(int dir, const char *path)
{
    AUTO_FD int view = rootfs_clone_tree(dir, path);
    return view < 0 ? -1 : openat(view, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool rootfs_prepare(struct overlay *overlay, int volume, int disk, int image, uid_t base,
                    struct error *err)
{
    if (!overlay_make_dirs(volume) || !set_owners(volume, base))
        return error_system(err, "making the directories of its root file system");
    overlay->lower = rootfs_clone_tree(image, ".");
    if (overlay->lower < 0)
        return error_system(err, "mounting its image");
    overlay->lower_view = open_view(image, ".");
    overlay->upper_view = disk < 0 ? open_view(volume, "upper") : overlay_open_upper(disk);
    return (overlay->lower_view >= 0 && overlay->upper_view >= 0) ||
           error_system(err, "opening the layers of its root file system");
}

/* Not left to bwrap, whose older versions follow an image's symlinks out of the image. An image in
 * which the path leads to no file stays as it is. */
static bool write_hosts(void)
{
    struct open_how how = {.flags = O_WRONLY | O_TRUNC | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    AUTO_FD int root = open(OVERLAY_DIR, O_PATH | O_CLOEXEC);
    AUTO_FD int file = -1;
    /* EAGAIN says that ".." raced with a rename or mount anywhere on the host. */
    for (int tries = 0; tries < MAX_TRIES && file < 0 && (!tries || errno == EAGAIN); tries++)
        file = (int)syscall(SYS_openat2, root, "etc/hosts", &how, sizeof how);
    if (file < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EISDIR || errno == ELOOP;
    return fs_write_all(file, bytes_of(BWRAP_HOSTS));
}

bool rootfs_mount(const struct overlay *overlay, const char *mount_point)
{
    return overlay_mount_with(overlay, mount_point, OPTIONS) && write_hosts();
}
