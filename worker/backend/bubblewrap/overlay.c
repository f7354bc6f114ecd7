#include "worker/backend/bubblewrap/overlay.h"

#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "worker/backend/bubblewrap/loopdev.h"

/* Without redirect_dir a lower directory cannot be renamed, and without index a write splits hard
 * links. xino keeps inode numbers unique and stable. With metacopy, a file in upper/ could lack its
 * content. */
#define OPTIONS                                                                                    \
    "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=on,index=on,xino=on,metacopy=off"

static int open_view(int number, enum loopdev_access access, const char *path)
{
    AUTO_FD int view = loopdev_mount(number, access);
    return view < 0 ? -1 : openat(view, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int overlay_open_upper(int disk_number)
{
    return open_view(disk_number, LOOPDEV_VIEW, "upper");
}

bool overlay_make_dirs(int dir)
{
    static const char *const names[] = {"lower", "upper", "work", OVERLAY_DIR};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (mkdirat(dir, names[i], 0700) != 0)
            return false;
    return fchmodat(dir, "upper", 0755, 0) == 0; /* the guest opens it */
}

bool overlay_prepare(struct overlay *overlay, int layer, const struct disk_mount *disk,
                     struct error *err)
{
    struct statvfs status;
    overlay->lower = loopdev_mount(layer, LOOPDEV_READ);
    if (overlay->lower < 0 || fstatvfs(overlay->lower, &status) != 0)
        return error_system(err, "mounting its layer");
    overlay->lower_bytes = (int64_t)((status.f_blocks - status.f_bfree) * status.f_frsize);
    if (!overlay_make_dirs(disk->mount))
        return error_system(err, "making the directories of its overlay");
    overlay->lower_view = open_view(layer, LOOPDEV_READ, ".");
    overlay->upper_view = overlay_open_upper(disk->number);
    return (overlay->lower_view >= 0 && overlay->upper_view >= 0) ||
           error_system(err, "opening the layers of its overlay");
}

/* The paths are relative, since the options cannot hold every character of state_dir. */
bool overlay_mount_with(const struct overlay *overlay, const char *mount_point, const char *options)
{
    return chdir(mount_point) == 0 &&
           move_mount(overlay->lower, "", AT_FDCWD, "lower", MOVE_MOUNT_F_EMPTY_PATH) == 0 &&
           mount("overlay", OVERLAY_DIR, "overlay", MS_NOSUID | MS_NODEV, options) == 0;
}

/* Setting the modes that the roots already have copies them up, where the guest expects them. */
bool overlay_mount(const struct overlay *overlay, const char *mount_point)
{
    return overlay_mount_with(overlay, mount_point, OPTIONS) &&
           chmod(OVERLAY_DIR "/workspace", DISK_ROOT_MODE) == 0 &&
           chmod(OVERLAY_DIR "/tmp", DISK_ROOT_MODE) == 0;
}

void overlay_close(struct overlay *overlay)
{
    fd_close(&overlay->lower);
    fd_close(&overlay->lower_view);
    fd_close(&overlay->upper_view);
}
