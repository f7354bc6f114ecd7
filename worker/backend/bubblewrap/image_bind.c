#include "worker/backend/bubblewrap/image_bind.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "worker/backend/bubblewrap/args.h"

#define MAX_REBUILT_ENTRIES 500

static bool is_searchable(const struct image_bind *bind, const char *dir)
{
    struct stat status;
    return fstatat(bind->root, dir, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
           (status.st_mode & (status.st_uid == bind->user ? S_IXUSR : S_IXOTH));
}

/* If the mount cannot be made on the image as it is, adds a directory to `rebuilt`, with the name
 * of the entry that bwrap must create there. */
static void find_obstacle(const struct image_bind *bind, const struct image_mount *mount,
                          json_object *rebuilt)
{
    for (const char *end = mount->resolved; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *path = mem_strndup(mount->resolved, (size_t)(end - mount->resolved));
        AUTO_FREE char *dir = path_parent(path);
        bool wants_dir = *end || !mount->is_file;
        struct stat status;
        if (!is_searchable(bind, dir) ||
            fstatat(bind->root, path, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            S_ISDIR(status.st_mode) != wants_dir) {
            js_push_str(js_array(rebuilt, dir), path_base(path));
            return;
        }
    }
}

static void push_entry(const struct image_bind *bind, const char *path, json_object *args)
{
    char link[PATH_MAX] = "";
    AUTO_FREE char *source = path_join(bind->path, path);
    if (readlinkat(bind->root, path, link, sizeof link - 1) > 0)
        ADD(args, "--symlink", link);
    else
        ADD(args, "--ro-bind", source);
    js_pushf(args, "/%s", path);
}

/* A directory that the user cannot search shows only its mounts. */
static bool push_entries(const struct image_bind *bind, const char *dir, const json_object *omitted,
                         json_object *args, struct error *err)
{
    if (!is_searchable(bind, dir))
        return true;
    AUTO_NAMES struct names names = {0};
    AUTO_FD int fd = fs_open_dir(bind->root, dir, FS_EXISTING, err);
    if (fd < 0 || !fs_list(fd, &names, err))
        return false;
    if (names.count > MAX_REBUILT_ENTRIES)
        return error_set(err, ERROR_SYSTEM,
                         "the image lacks the mount point %s in /%s, which has over %d entries: "
                         "add it to the image, or choose another target",
                         js_str_at(omitted, 0), dir, MAX_REBUILT_ENTRIES);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(dir, names.items[i]);
        if (!js_contains(omitted, names.items[i]))
            push_entry(bind, path, args);
    }
    return true;
}

bool image_bind_push(const struct image_bind *bind, const struct image_mounts *mounts,
                     json_object *before, json_object *after, struct error *err)
{
    AUTO_JS json_object *rebuilt = json_object_new_object();
    for (size_t i = 0; i < mounts->count; i++)
        if (mounts->items[i].resolved && !mounts->items[i].is_nested)
            find_obstacle(bind, &mounts->items[i], rebuilt);
    if (!js_get(rebuilt, "")) /* else bwrap's own tmpfs is the root */
        ADD(before, "--ro-bind", bind->path, "/");
    AUTO_JS json_object *dirs = js_sorted_keys(rebuilt); /* parents first */
    for (size_t i = 0; i < js_len(dirs); i++) {
        const char *dir = js_str_at(dirs, i);
        AUTO_FREE char *target = mem_printf("/%s", dir);
        if (*dir) {
            ADD(before, "--tmpfs", target);
            ADD(after, "--remount-ro", target);
        }
        if (!push_entries(bind, dir, js_get(rebuilt, dir), before, err))
            return false;
    }
    return true;
}
