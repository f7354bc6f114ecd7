#include "guest/whole.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/token.h"
#include "guest/ops.h"
#include "proto/path.h"
#include "proto/text.h"

#define TICK_MS 20

struct walk {
    tree_fn *visit;
    void *arg;
    const char *folder;
};

bool whole_is_mount(int dir, const char *name)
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

static enum tree_step visit_locked(const struct walk *walk, struct tree_item *item,
                                   struct error *err)
{
    mode_t mode = item->status.st_mode & 07777;
    bool is_folder = S_ISDIR(item->status.st_mode);
    if (fchmodat(item->dir, item->name, mode | (is_folder ? 0500 : 0400), 0) != 0)
        return walk->visit(walk->arg, item, err);
    item->fault = 0;
    item->status.st_ctim = (struct timespec){0}; /* lending the permission changes it */
    enum tree_step step = walk->visit(walk->arg, item, err);
    if (step == TREE_ON && is_folder) {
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
    AUTO_FREE char *path = path_join(walk->folder, found->path);
    struct tree_item item = *found;
    mode_t mode = item.status.st_mode;
    item.path = path;
    if (S_ISSOCK(mode) || text_equal(path, DRAFT_DIR) || whole_is_mount(item.dir, item.name))
        return TREE_SKIP;
    if (strlen(path) > TREE_PATH_MAX)
        item.fault = ENAMETOOLONG;
    else if (S_ISDIR(mode) ? item.fault == EACCES : S_ISREG(mode) && !(mode & S_IRUSR))
        return visit_locked(walk, &item, err);
    enum tree_step step = walk->visit(walk->arg, &item, err);
    return step == TREE_ON && item.fault ? TREE_SKIP : step;
}

bool whole_walk(int workspace, tree_fn *visit, void *arg, struct error *err)
{
    return tree_walk(workspace, visit_item, &(struct walk){visit, arg, ""}, err);
}

struct stamping {
    uint64_t hash; /* FNV-1a; a sandbox that forges a collision loses only its own changes */
    int64_t count;
    int64_t latest_ms;
};

static void mix(struct stamping *stamping, uint64_t byte)
{
    stamping->hash = (stamping->hash ^ (byte & 0xff)) * 0x100000001b3;
}

static enum tree_step stamp_item(void *arg, const struct tree_item *item, struct error *err)
{
    (void)err;
    struct stamping *stamping = arg;
    const struct stat *status = &item->status;
    if (text_equal(item->path, OWN_DIR)) /* drafts come and go in it */
        return TREE_ON;
    int64_t facts[] = {status->st_mode,         status->st_size,        status->st_mtim.tv_sec,
                       status->st_mtim.tv_nsec, status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    for (size_t i = 0, len = strlen(item->path); i <= len; i++)
        mix(stamping, (unsigned char)item->path[i]);
    for (size_t i = 0; i < sizeof facts; i++)
        mix(stamping, (uint64_t)facts[i / 8] >> (i % 8 * 8));
    stamping->count++;
    stamping->latest_ms =
        MAX(stamping->latest_ms, status->st_ctim.tv_sec * 1000 + status->st_ctim.tv_nsec / 1000000);
    return TREE_ON;
}

bool whole_stamp(int workspace, bool has_writers, char stamp[WHOLE_STAMP_SIZE], struct error *err)
{
    struct stamping stamping = {0xcbf29ce484222325};
    int64_t began_ms = clock_wall_ms();
    if (!whole_walk(workspace, stamp_item, &stamping, err))
        return false;
    snprintf(stamp, WHOLE_STAMP_SIZE, "%llx-%llx", (unsigned long long)stamping.count,
             (unsigned long long)stamping.hash);
    int64_t tick_left_ms = stamping.latest_ms + TICK_MS - began_ms;
    if (tick_left_ms > 0 && has_writers)
        token_make(stamp, WHOLE_STAMP_SIZE);
    else if (tick_left_ms > 0) /* so that the next job's changes are in a later one */
        clock_sleep_ms(MIN(tick_left_ms, TICK_MS));
    return true;
}
