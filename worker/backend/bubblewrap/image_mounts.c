#include "worker/backend/bubblewrap/image_mounts.h"

#include <sys/stat.h>

#include "lib/util/path.h"
#include "worker/backend/bubblewrap/args.h"
#include "worker/backend/image/resolve.h"

struct image_mount *image_mounts_add(struct image_mounts *mounts, const char *source,
                                     const char *target)
{
    mounts->items = mem_grow(mounts->items, mounts->count, sizeof *mounts->items);
    struct image_mount *mount = &mounts->items[mounts->count++];
    *mount = (struct image_mount){mem_strdup(source), mem_strdup(target)};
    return mount;
}

void image_mounts_add_profile(struct image_mounts *mounts, const struct sandbox_spec *spec)
{
    for (size_t i = 0; i < spec->profile->mount_count; i++) {
        const struct mount *mount = &spec->profile->mounts[i];
        AUTO_FREE char *source = spec_mount_source(spec, mount);
        struct stat status;
        struct image_mount *added = image_mounts_add(mounts, source, mount->target);
        added->is_file = stat(source, &status) == 0 && !S_ISDIR(status.st_mode);
        added->is_writable = mount->writable;
    }
}

static bool is_in_empty_dir(const char *path)
{
    for (const char *const *dir = image_empty_dirs; *dir; dir++)
        if (path_below(path, *dir))
            return true;
    return false;
}

static bool is_hidden(const struct image_mounts *mounts, const struct image_mount *mount)
{
    for (const struct image_mount *later = mount + 1; later < mounts->items + mounts->count;
         later++)
        if (path_below(mount->target, later->target))
            return true;
    return false;
}

/* The image has no say in a path below another mount. */
static bool resolve_nested(const struct image_mounts *mounts, struct image_mount *mount)
{
    if (is_in_empty_dir(mount->target + 1))
        mem_set(&mount->resolved, mount->target + 1);
    for (const struct image_mount *earlier = mounts->items; earlier < mount; earlier++) {
        const char *rest = path_below(mount->target, earlier->target);
        if (rest && earlier->resolved && !mount->resolved)
            mount->resolved = path_join(earlier->resolved, rest);
    }
    mount->is_nested = mount->resolved != NULL;
    return mount->is_nested;
}

static bool resolve_in_image(const struct image_mounts *mounts, struct image_mount *mount,
                             const struct image *image, struct error *err)
{
    AUTO_FREE char *path = image_resolve(image->root, mount->target, err);
    if (!path)
        return false;
    bool collides = !*path || is_in_empty_dir(path);
    for (const struct image_mount *earlier = mounts->items; earlier < mount; earlier++)
        if (earlier->resolved)
            collides |= path_below(path, earlier->resolved) || path_below(earlier->resolved, path);
    if (collides)
        return error_set(err, ERROR_SYSTEM,
                         "the image's symbolic links lead it to /%s, where it collides with "
                         "another mount: choose another target",
                         path);
    mount->resolved = STEAL(path);
    return true;
}

bool image_mounts_resolve(struct image_mounts *mounts, const struct image *image, struct error *err)
{
    for (size_t i = 0; i < mounts->count; i++) {
        struct image_mount *mount = &mounts->items[i];
        if (!is_hidden(mounts, mount) && !resolve_nested(mounts, mount) &&
            !resolve_in_image(mounts, mount, image, err) && !mount->is_optional)
            return error_prefix(err, "the mount at %s", mount->target);
    }
    return true;
}

void image_mounts_push(const struct image_mounts *mounts, json_object *args)
{
    for (size_t i = 0; i < mounts->count; i++) {
        const struct image_mount *mount = &mounts->items[i];
        if (!mount->resolved)
            continue;
        /* The parents that bwrap makes by itself would be closed to other users. */
        AUTO_FREE char *parent = path_parent(mount->resolved);
        js_push_str(args, "--dir");
        js_pushf(args, "/%s", parent);
        ADD(args, mount->is_writable ? "--bind" : "--ro-bind", mount->source);
        js_pushf(args, "/%s", mount->resolved);
    }
}

void image_mounts_free(struct image_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        free(mounts->items[i].source);
        free(mounts->items[i].target);
        free(mounts->items[i].resolved);
    }
    free(mounts->items);
}
