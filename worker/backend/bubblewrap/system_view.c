#include "worker/backend/bubblewrap/system_view.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/tree.h"
#include "lib/obs/log.h"
#include "lib/util/digest.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "proto/account.h"
#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/system.h"
#include "worker/backend/bubblewrap/system_etc.h"
#include "worker/backend/bubblewrap/system_packages.h"

static const struct {
    const char *path;
    const char *text;
} own_files[] = {
    {"etc/hosts", BWRAP_HOSTS},
    {"etc/hostname", "sandbox\n"},
    {"etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
    {"etc/machine-id", "626f78666c6565742073616e64626f78\n"},
    /* Chromium's own sandbox needs a user namespace, which the seccomp filter denies. */
    {"etc/chromium.d/boxfleet", "export CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --no-sandbox\"\n"},
    {VIEW_EMPTY_FILE, ""},
    {VIEW_EMPTY_MAVEN_SETTINGS, "<settings/>\n"},
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static json_object *fingerprints; /* by the view's path, from this worker's latest update */

struct update {
    int view;
    const struct profile *profile;
    json_object *kept; /* paths in the view */
    bool is_new;       /* so no sandbox has it yet */
};

char *system_view_path(const char *fleet_dir, const struct profile *profile)
{
    AUTO_BUF struct buf targets = {0};
    for (size_t i = 0; i < profile->mount_count; i++)
        if (path_below(profile->mounts[i].target, "/etc"))
            buf_add_item(&targets, profile->mounts[i].target);
    if (profile->user_name || profile->home) {
        AUTO_FREE char *user = system_user_entry(profile);
        buf_add_item(&targets, user);
    }
    if (!targets.len)
        return path_join(fleet_dir, "system");
    return mem_printf("%s/system-%.16s", fleet_dir,
                      digest_hex(digest_of(buf_bytes(&targets)).text));
}

/* Makes the directories above `path`, whatever the umask and whatever is in their way. */
static bool make_parents(int view, const char *path, struct error *err)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *dir = mem_strndup(path, (size_t)(slash - path));
        struct stat status = {0};
        if (fstatat(view, dir, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(status.st_mode))
            unlinkat(view, dir, 0);
        if (status.st_mode != (S_IFDIR | 0755) &&
            ((mkdirat(view, dir, 0755) != 0 && errno != EEXIST) || fchmodat(view, dir, 0755, 0)))
            return error_system(err, "making %s", dir);
    }
    return true;
}

static void keep(struct update *update, const char *path)
{
    js_set_bool(update->kept, path, true);
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *dir = mem_strndup(path, (size_t)(slash - path));
        js_set_bool(update->kept, dir, true);
    }
}

static bool is_current(int view, const char *path, const struct stat *status, mode_t mode,
                       struct bytes content)
{
    AUTO_BUF struct buf present = {0};
    if (S_ISLNK(mode) && S_ISLNK(status->st_mode)) {
        ssize_t len = readlinkat(view, path, buf_reserve(&present, PATH_MAX), PATH_MAX);
        buf_commit(&present, (size_t)MAX(len, 0));
    } else if (status->st_mode != mode || !fs_read_file(view, path, &present, content.len + 1)) {
        return false;
    }
    return bytes_equal(buf_bytes(&present), content);
}

static bool is_hidden_by_mount(const struct profile *profile, const char *path)
{
    for (size_t i = 0; i < profile->mount_count; i++) {
        const char *target = profile->mounts[i].target + 1;
        if (path_below(path, target) || path_below(target, path))
            return true;
    }
    return false;
}

/* Sets errno on failure, which is EEXIST if the path is taken. */
static bool create(int view, const char *path, mode_t mode, struct bytes content)
{
    if (S_ISLNK(mode))
        return symlinkat(content.data, view, path) == 0;
    AUTO_FD int fd = openat(view, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 && fs_write_all(fd, content) && fchmod(fd, mode & 0777) == 0;
}

/* A link's `content` must end in a NUL. */
static bool put(struct update *update, const char *path, mode_t mode, struct bytes content,
                struct error *err)
{
    if (strchr(path, '/') && is_hidden_by_mount(update->profile, path))
        return true;
    int view = update->view;
    if (!js_get(update->kept, path) && !make_parents(view, path, err))
        return false;
    keep(update, path);
    if (update->is_new && create(view, path, mode, content))
        return true;
    struct stat status = {0};
    fstatat(view, path, &status, AT_SYMLINK_NOFOLLOW);
    if (is_current(view, path, &status, mode, content))
        return true;
    if (S_ISDIR(status.st_mode) && !fs_remove(view, path, err))
        return false;
    char token[17];
    AUTO_FREE char *staged = mem_printf("new-%s", token_make(token, sizeof token));
    if (create(view, staged, mode, content) && renameat(view, staged, view, path) == 0)
        return true;
    error_system(err, "writing %s", path);
    unlinkat(view, staged, 0);
    return false;
}

static bool put_host_entry(void *update, const struct etc_entry *entry, struct error *err)
{
    AUTO_FREE char *path = path_join(VIEW_ETC, entry->path);
    return put(update, path, entry->mode, entry->content, err);
}

static bool put_account(struct update *update, struct error *err)
{
    AUTO_FREE char *user = system_user_entry(update->profile);
    AUTO_FREE char *group = system_group_entry(update->profile);
    AUTO_FREE char *users = mem_printf("%s\nnobody:x:65534:65534::/:/bin/false\n", user);
    AUTO_FREE char *groups = mem_printf("%s\nnogroup:x:65534:\n", group);
    return put(update, "etc/passwd", S_IFREG | 0644, bytes_of(users), err) &&
           put(update, "etc/group", S_IFREG | 0644, bytes_of(groups), err) &&
           (!update->profile->home ||
            put(update, LOGIN_SCRIPT, S_IFREG | 0644, bytes_of(embedded_login_path_sh), err));
}

static bool put_own_entries(struct update *update, struct error *err)
{
    if (!put_account(update, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (!put(update, own_files[i].path, S_IFREG | 0644, bytes_of(own_files[i].text), err))
            return false;
    keep(update, "etc/alternatives"); /* a mount point */
    for (size_t i = 0; i < update->profile->mount_count; i++)
        keep(update, update->profile->mounts[i].target + 1);
    return make_parents(update->view, "etc/alternatives/", err) &&
           put(update, "etc/mtab", S_IFLNK, bytes_of("/proc/self/mounts"), err);
}

static enum tree_step remove_unless_kept(void *arg, const struct tree_item *item, struct error *err)
{
    const struct update *update = arg;
    AUTO_FREE char *path = path_join(VIEW_ETC, item->path);
    if (js_get(update->kept, path))
        return TREE_CONTINUE;
    return fs_remove(item->dir, item->name, err) ? TREE_SKIP : TREE_FAIL;
}

static bool write_view(const char *path, const struct profile *profile, struct error *err)
{
    if ((mkdir(path, 0755) != 0 && errno != EEXIST) || chmod(path, 0755) != 0)
        return error_system(err, "making it");
    AUTO_FD int view = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_JS json_object *kept = json_object_new_object();
    struct update update = {view, profile, kept, .is_new = !fs_exists(view, VIEW_COMPLETE)};
    if (!put_own_entries(&update, err) || !system_etc_each(put_host_entry, &update, err))
        return false;
    AUTO_FD int etc = fs_open_dir(view, VIEW_ETC, FS_EXISTING, err);
    return etc >= 0 && tree_walk(etc, remove_unless_kept, &update, err) &&
           put(&update, VIEW_COMPLETE, S_IFREG | 0644, bytes_of(""), err);
}

static void add_fingerprint(struct buf *fingerprint, const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    buf_printf(fingerprint, "%llu.%lld.%ld ", (unsigned long long)status.st_ino,
               (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

static bool update_if_stale(const char *path, const struct profile *profile, struct error *err)
{
    static const char *const sources[] = {DPKG_STATUS, "/etc", "/etc/ssl/certs"};
    AUTO_FREE char *complete = path_join(path, VIEW_COMPLETE);
    AUTO_BUF struct buf fingerprint = {0};
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        add_fingerprint(&fingerprint, sources[i]);
    bool is_complete = fs_exists(AT_FDCWD, complete);
    if (is_complete && text_equal(js_str(fingerprints, path), fingerprint.data))
        return true;
    if (!write_view(path, profile, err)) {
        error_prefix(err, "copying from /etc to %s", path);
        if (!is_complete)
            return false;
        log_warning("%s. Sandboxes keep the earlier copy", err->message);
    }
    if (!fingerprints)
        fingerprints = json_object_new_object();
    js_set_str(fingerprints, path, fingerprint.data);
    return true;
}

bool system_view_update(const char *path, const struct profile *profile, struct error *err)
{
    pthread_mutex_lock(&mutex);
    bool ok = update_if_stale(path, profile, err);
    pthread_mutex_unlock(&mutex);
    return ok;
}

bool system_view_add_mount_point(const char *path, const char *source, const char *target,
                                 struct error *err)
{
    struct stat status;
    if (!path_below(target, "/etc") || stat(source, &status) != 0) /* bwrap reports the latter */
        return true;
    AUTO_FD int view = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *point = mem_printf("%s%s", target + 1, S_ISDIR(status.st_mode) ? "/" : "");
    if (!make_parents(view, point, err))
        return false;
    return S_ISDIR(status.st_mode) || mknodat(view, point, S_IFREG | 0644, 0) == 0 ||
           errno == EEXIST || error_system(err, "making the mount point %s", target);
}
