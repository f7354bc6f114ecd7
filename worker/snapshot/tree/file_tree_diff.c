/* Compares two trees. */
#include "lib/util/text.h"
#include "worker/snapshot/tree/pair_walk.h"

/* The time tells a path that has been replaced from the file that it was linked to. */
static bool was_relinked(const struct item *from, const struct item *to)
{
    return !from->link_id != !to->link_id &&
           (from->mtime != to->mtime || from->mtime_ns != to->mtime_ns);
}

static bool is_whiteout(const struct item *item)
{
    return item && item->kind == ITEM_WHITEOUT;
}

/* Where a tree has no item, its sandbox has what the image has. */
static bool exists(const struct item *item, const struct item *other)
{
    return item ? !is_whiteout(item) : other->is_in_image;
}

static bool differs_for_users(const struct item *from, const struct item *to)
{
    const struct item *item = to ? to : from;
    if (!from || !to)
        return !item->has_image_access || !item_is_directory(item);
    return from->kind != to->kind || from->mode != to->mode || !item_has_same_owner(from, to) ||
           was_relinked(from, to) || !value_is_equal(&from->xattrs, &to->xattrs) ||
           (!item_is_directory(to) && !item_has_same_content(from, to));
}

static bool report_difference(const struct pair_walk *walk, tree_difference_fn *fn, void *arg)
{
    const struct item *from = walk->from;
    const struct item *to = walk->to;
    const struct item *item = to && !(from && is_whiteout(to)) ? to : from;
    if (walk->is_before_start || item->kind == ITEM_ROOT || !differs_for_users(from, to))
        return true;
    AUTO_FREE char *path = change_path_to_absolute(walk->path.data);
    struct tree_difference difference = {
        .path = path,
        .change = !exists(from, to)   ? PATH_ADDED
                  : !exists(to, from) ? PATH_REMOVED
                                      : PATH_CHANGED,
        .is_directory = item_is_directory(item),
        .size = item->body.size,
    };
    return fn(arg, &difference);
}

bool file_tree_diff(const struct repo *repo, const struct file_tree *from,
                    const struct file_tree *to, const char *after, tree_difference_fn *fn,
                    void *arg, struct error *err)
{
    AUTO_FREE char *start = after ? change_path_of_absolute(after) : NULL;
    AUTO_PACK_READER struct pack_reader reader = {repo};
    AUTO_PAIR_WALK struct pair_walk walk = {&reader, .after = start};
    if (!pair_walk_start(&walk, item_of_tree(from), item_of_tree(to), err))
        return false;
    while (pair_walk_next(&walk, err)) {
        if ((!walk.from && !walk.to) || !report_difference(&walk, fn, arg))
            return true;
        if (!is_whiteout(walk.from) && !is_whiteout(walk.to) && !pair_walk_enter(&walk, err))
            return false;
    }
    return false;
}

bool file_tree_compare_rootfs(const struct repo *repo, const struct file_tree *a,
                              const struct file_tree *b, bool *is_equal, struct error *err)
{
    *is_equal = a->has_rootfs == b->has_rootfs;
    if (!a->has_rootfs || !b->has_rootfs)
        return true;
    AUTO_PACK_READER struct pack_reader reader = {repo};
    AUTO_PAIR_WALK struct pair_walk walk = {&reader};
    if (!pair_walk_start(&walk, item_of_tree(a), item_of_tree(b), err))
        return false;
    while (pair_walk_next(&walk, err)) {
        if (!walk.from && !walk.to)
            return true;
        if (walk.from && walk.to && text_equal(walk.path.data, ROOTFS))
            return pair_walk_compare(&reader, *walk.from, *walk.to, is_equal, err);
    }
    return false;
}
