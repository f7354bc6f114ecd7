#include "worker/backend/bubblewrap/system_image.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/tree.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/bubblewrap/args.h"
#include "worker/backend/bubblewrap/system.h"
#include "worker/backend/bubblewrap/system_view.h"

#define LOCAL "/usr/local"
#define LOCAL_BIN LOCAL "/bin"

/* LOCAL_BIN must be writable, for sudo and installs. So it has links to the host's, which is
 * mounted beside it, where its programs find ../lib as usual. */
#define HOST_BIN ".host-bin"

struct build {
    int image;
    json_object *hidden;
    json_object *mounts;
};

/* Paths are absolute, and the same on the host and in the image. */
static bool add_path(const struct build *build, const char *path, struct error *err);

static bool add_dir(const struct build *build, const char *path, struct error *err)
{
    return ((mkdirat(build->image, path + 1, 0755) == 0 || errno == EEXIST) &&
            fchmodat(build->image, path + 1, 0755, 0) == 0) ||
           error_system(err, "making %s", path);
}

static bool add_link(const struct build *build, const char *path, const char *target,
                     struct error *err)
{
    return symlinkat(target, build->image, path + 1) == 0 || error_system(err, "linking %s", path);
}

/* A profile has no way to write a brace in a source. */
static void add_mount(const struct build *build, const char *source, const char *target)
{
    if (!args_can_reach(source) || strchr(source, '{') || !utf8_valid(bytes_of(source)))
        return;
    json_object *mount = js_push_object(build->mounts);
    js_set_str(mount, "source", source);
    js_set_str(mount, "target", target);
}

static bool add_stand_in(const struct build *build, const char *path, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    if (!fs_read_file(build->image, system_stand_in(path), &text, KIB))
        return error_system(err, "reading the stand-in for %s", path);
    return fs_write_file(build->image, path + 1, buf_bytes(&text), 0644, err) &&
           (fchmodat(build->image, path + 1, 0644, 0) == 0 ||
            error_system(err, "setting the mode of %s", path));
}

static bool is_public_dir(const struct stat *status)
{
    return S_ISDIR(status->st_mode) && (status->st_mode & S_IROTH) && (status->st_mode & S_IXOTH);
}

/* Lists nothing unless every user of the host could. */
static bool list_public(const char *path, struct names *names, struct error *err)
{
    struct stat status;
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return dir < 0 || fstat(dir, &status) != 0 || !is_public_dir(&status) ||
           !args_can_reach(path) || fs_list(dir, names, err);
}

/* Makes the directory the image's own, and adds its entries one by one. */
static bool add_entries(const struct build *build, const char *path, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    bool ok = add_dir(build, path, err) && list_public(path, &names, err);
    for (size_t i = 0; ok && i < names.count; i++) {
        AUTO_FREE char *entry = path_join(path, names.items[i]);
        ok = add_path(build, entry, err);
    }
    return ok;
}

static bool add_local_bin(const struct build *build, struct error *err)
{
    AUTO_NAMES struct names names = {0};
    bool ok = add_dir(build, LOCAL_BIN, err) && list_public(LOCAL_BIN, &names, err);
    for (size_t i = 0; ok && i < names.count; i++) {
        AUTO_FREE char *link = path_join(LOCAL_BIN, names.items[i]);
        AUTO_FREE char *target = path_join("../" HOST_BIN, names.items[i]);
        ok = add_link(build, link, target, err);
    }
    if (names.count)
        add_mount(build, LOCAL_BIN, LOCAL "/" HOST_BIN);
    return ok;
}

static bool has_hidden_file(const struct build *build, const char *dir)
{
    for (size_t i = 0; i < js_len(build->hidden); i++)
        if (path_below(js_str_at(build->hidden, i), dir))
            return true;
    return false;
}

static enum tree_step stop_at_file(void *has_file, const struct tree_item *item, struct error *err)
{
    (void)err;
    *(bool *)has_file = item->fault || !S_ISDIR(item->status.st_mode);
    return *(bool *)has_file ? TREE_STOP : TREE_CONTINUE;
}

/* Such a tree, as distributions prepare for local installs, can be the image's own at no cost. */
static bool has_only_dirs(const char *path)
{
    struct error ignored;
    bool has_file = false;
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir >= 0 && tree_walk(dir, stop_at_file, &has_file, &ignored) && !has_file;
}

static bool add_path(const struct build *build, const char *path, struct error *err)
{
    char target[PATH_MAX] = "";
    if (js_contains(build->hidden, path))
        return add_stand_in(build, path, err);
    if (text_equal(path, LOCAL) || has_hidden_file(build, path))
        return add_entries(build, path, err);
    if (text_equal(path, LOCAL_BIN))
        return add_local_bin(build, err);
    if (readlink(path, target, sizeof target - 1) > 0)
        return add_link(build, path, target, err);
    if (path_below(path, LOCAL) && has_only_dirs(path))
        return add_entries(build, path, err);
    add_mount(build, path, path);
    return true;
}

static bool add_host(const struct build *build, struct error *err)
{
    for (const char *const *dir = system_program_dirs; *dir; dir++)
        if (!add_path(build, *dir, err))
            return false;
    add_mount(build, "/etc/alternatives", "/etc/alternatives");
    for (const char *const *path = system_shared_paths; *path; path++)
        add_mount(build, *path, *path);
    return add_entries(build, "/usr", err) && add_dir(build, "/var", err);
}

bool system_image_make(const char *path, json_object *mounts, struct error *err)
{
    if (!fs_remove(AT_FDCWD, path, err) || !system_view_update(path, &(struct profile){0}, err))
        return false;
    AUTO_FD int image = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (image < 0)
        return error_system(err, "opening %s", path);
    AUTO_JS json_object *hidden = system_hidden_files();
    if (!add_host(&(struct build){image, hidden, mounts}, err))
        return error_prefix(err, "making an image of the host's programs in %s", path);
    unlinkat(image, VIEW_COMPLETE, 0);
    unlinkat(image, VIEW_EMPTY_FILE, 0);
    unlinkat(image, VIEW_EMPTY_MAVEN_SETTINGS, 0);
    return true;
}
