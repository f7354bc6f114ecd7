#include "guest/fs/workspace_scan.h"

#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "guest/fs/op.h"
#include "lib/util/text.h"

struct walk {
    tree_fn *visit;
    void *arg;
    const char *prefix;
};

bool is_mount_point(int dir, const char *name)
{
    struct statx own;
    struct stat parent;
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &own) != 0)
        return false;
    if (own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return own.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return S_ISDIR(own.stx_mode) && fstat(dir, &parent) == 0 &&
           parent.st_dev != makedev(own.stx_dev_major, own.stx_dev_minor);
}

static tree_fn visit_item;

static enum tree_step visit_unreadable(const struct walk *walk, struct tree_item *item,
                                       struct error *err)
{
    mode_t mode = item->status.st_mode & 07777;
    bool is_dir = S_ISDIR(item->status.st_mode);
    if (fchmodat(item->dir, item->name, mode | (is_dir ? 0500 : 0400), 0) != 0)
        return walk->visit(walk->arg, item, err);
    item->fault = 0;
    item->status.st_ctim = (struct timespec){0}; /* the chmod changes it */
    enum tree_step step = walk->visit(walk->arg, item, err);
    if (step == TREE_CONTINUE && is_dir) {
        AUTO_FD int child = fs_open_dir(item->dir, item->name, FS_EXISTING, err);
        struct walk inner = {walk->visit, walk->arg, item->path};
        step = child >= 0 && tree_walk(child, visit_item, &inner, err) ? TREE_SKIP : TREE_FAIL;
    }
    fchmodat(item->dir, item->name, mode, 0);
    return step;
}

static enum tree_step visit_item(void *arg, const struct tree_item *found, struct error *err)
{
    const struct walk *walk = arg;
    AUTO_FREE char *path = path_join(walk->prefix, found->path);
    struct tree_item item = *found;
    mode_t mode = item.status.st_mode;
    item.path = path;
    if (S_ISSOCK(mode) || text_equal(path, TMP_DIR) || is_mount_point(item.dir, item.name))
        return TREE_SKIP;
    if (strlen(path) > TREE_PATH_MAX)
        item.fault = ENAMETOOLONG;
    else if (S_ISDIR(mode) ? item.fault == EACCES : S_ISREG(mode) && !(mode & S_IRUSR))
        return visit_unreadable(walk, &item, err);
    enum tree_step step = walk->visit(walk->arg, &item, err);
    return step == TREE_CONTINUE && item.fault ? TREE_SKIP : step;
}

bool workspace_scan(int workspace, tree_fn *visit, void *arg, struct error *err)
{
    return tree_walk(workspace, visit_item, &(struct walk){visit, arg, ""}, err);
}
