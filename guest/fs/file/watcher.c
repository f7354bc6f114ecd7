#include "guest/fs/file/watcher.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "guest/fs/file/procfs.h"
#include "guest/fs/file/replace.h"
#include "lib/fs/tree.h"
#include "lib/util/text.h"
#include "proto/paths.h"

#define MAX_DIRS 8192
#define MAX_EVENTS 8192         /* in the log; what a scan finds beyond that is an overflow */
#define MAX_EVENTS_TO_READ 1024 /* with more in the log, the rest stays in the kernel's queue */
#define KEY_SIZE 16

#define SELF_GONE (IN_DELETE_SELF | IN_MOVE_SELF)
#define MASK                                                                                       \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | SELF_GONE | IN_ONLYDIR |            \
     IN_EXCL_UNLINK)

/* One call of watcher_update. */
struct update {
    struct watcher *watcher;
    struct watcher_state *state;
    int root;           /* the watched directory, or -1 */
    uint32_t tmp_move;  /* the cookie of the latest rename of a file job's temporary file */
    bool tmp_is_new;    /* that one replaces nothing */
    const char *parent; /* during a scan: the path of its top */
    bool logs_scan;
    bool is_by_job; /* the events that are being logged */
};

static void log_event(struct update *update, const char *name, const char *path, bool is_folder)
{
    struct watcher_state *state = update->state;
    if (js_len(state->events) > MAX_EVENTS)
        return;
    bool is_last = js_len(state->events) == MAX_EVENTS;
    AUTO_FREE char *absolute = path_resolve(state->path, is_last ? "" : path);
    struct file_event event = {.event = is_last ? "overflow" : name,
                               .path = absolute,
                               .is_folder = is_last || is_folder,
                               .by_job = !is_last && update->is_by_job};
    json_object_array_add(state->events, file_event_write(&event));
}

static const char *key_of(char out[KEY_SIZE], int descriptor)
{
    snprintf(out, KEY_SIZE, "%d", descriptor);
    return out;
}

/* Returns the watch descriptor. inotify takes only a path, and this one has no link of a job's. */
static int add_watch(const struct watcher *watcher, int dir)
{
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", dir);
    return inotify_add_watch(watcher->inotify, path, MASK);
}

static bool watch_dir(struct update *update, int dir, const char *path, struct error *err)
{
    if (js_len(update->state->dirs) == MAX_DIRS)
        return error_set(err, ERROR_TOO_LARGE,
                         "%.1000s has over %d directories: watch a smaller tree",
                         update->state->path, MAX_DIRS);
    char key[KEY_SIZE];
    int descriptor = add_watch(update->watcher, dir);
    if (descriptor >= 0)
        js_set_str(update->state->dirs, key_of(key, descriptor), path);
    if (descriptor >= 0 || errno == ENOENT || errno == EACCES)
        return true;
    return errno == ENOSPC ? error_set(err, ERROR_TOO_LARGE,
                                       "the host has no more inotify watches for this user "
                                       "(fs.inotify.max_user_watches): watch a smaller tree")
                           : error_system(err, "watching %.1000s", update->state->path);
}

static void unwatch_tree(struct watcher *watcher, const char *top)
{
    JS_EACH (dir, watcher->state.dirs)
        if (path_below(js_bytes(dir.value).data, top)) {
            inotify_rm_watch(watcher->inotify, (int)strtol(dir.key, NULL, 10));
            js_remove(watcher->state.dirs, dir.key);
        }
}

void watcher_clear(struct watcher *watcher)
{
    unwatch_tree(watcher, "");
    watcher->state.root = 0;
}

static bool is_own_name(const char *name)
{
    return text_equal(name, OWN_DIR) || text_starts(name, TMP_PREFIX);
}

/* A directory is watched before it is listed, so each entry is in the list or has an event. */
static enum tree_step scan_item(void *arg, const struct tree_item *item, struct error *err)
{
    struct update *update = arg;
    bool is_dir = S_ISDIR(item->status.st_mode);
    if (!file_may_continue(update->watcher->job, err))
        return TREE_FAIL;
    if (is_own_name(item->name))
        return TREE_SKIP;
    AUTO_FREE char *path = path_join(update->parent, item->path);
    if (update->logs_scan)
        log_event(update, "create", path, is_dir);
    if (update->logs_scan && S_ISREG(item->status.st_mode) && item->status.st_size)
        log_event(update, "write", path, false);
    if (!is_dir || item->fault || procfs_is_left_out(item->dir, item->name))
        return TREE_SKIP;
    struct error ignored;
    AUTO_FD int dir = fs_open_dir(item->dir, item->name, FS_EXISTING, &ignored);
    return dir < 0 ? TREE_SKIP : watch_dir(update, dir, path, err) ? TREE_CONTINUE : TREE_FAIL;
}

/* One that cannot be opened has been removed or renamed, which a later event says. */
static bool watch_tree(struct update *update, const char *path, bool logs, struct error *err)
{
    struct error ignored;
    AUTO_FD int dir = fs_open_dir(update->root, path, FS_EXISTING, &ignored);
    if (dir < 0 || (*path && procfs_holds(dir)))
        return true;
    update->parent = path;
    update->logs_scan = logs;
    return watch_dir(update, dir, path, err) &&
           (!update->state->recursive || tree_walk(dir, scan_item, update, err) ||
            err->number == ENOENT);
}

/* A file that has no name yet is reported as #INODE. */
static bool is_unnamed(const struct update *update, const struct inotify_event *event,
                       const char *path)
{
    return *event->name == '#' && !event->name[1 + strspn(event->name + 1, "0123456789")] &&
           event->mask & (IN_ATTRIB | IN_MODIFY) && !fs_exists(update->root, path);
}

static bool on_arrival(struct update *update, const struct inotify_event *event, const char *path,
                       struct error *err)
{
    bool is_dir = event->mask & IN_ISDIR;
    bool is_written = event->cookie && event->cookie == update->tmp_move && !is_dir;
    update->is_by_job = is_written;
    if (!is_written || update->tmp_is_new)
        log_event(update, "create", path, is_dir);
    if (is_written)
        log_event(update, "write", path, false);
    update->is_by_job = false;
    return !is_dir || !update->state->recursive || watch_tree(update, path, true, err);
}

static bool on_entry_event(struct update *update, const struct inotify_event *event,
                           const char *parent, struct error *err)
{
    uint32_t mask = event->mask;
    AUTO_FREE char *path = path_join(parent, event->name);
    if (mask & IN_MOVED_FROM && text_starts(event->name, TMP_PREFIX)) {
        update->tmp_move = event->cookie;
        update->tmp_is_new = text_starts(event->name, TMP_PREFIX_OF_NEW);
    }
    if (is_own_name(event->name) || is_unnamed(update, event, path))
        return true;
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return on_arrival(update, event, path, err);
    if (mask & IN_MOVED_FROM && mask & IN_ISDIR)
        unwatch_tree(update->watcher, path);
    const char *name = mask & IN_MODIFY   ? "write"
                       : mask & IN_ATTRIB ? "chmod"
                       : mask & IN_DELETE ? "remove"
                                          : "rename";
    log_event(update, name, path, mask & IN_ISDIR);
    return true;
}

static bool on_event(struct update *update, const struct inotify_event *event, struct error *err)
{
    char key[KEY_SIZE];
    const char *dir = js_str(update->state->dirs, key_of(key, event->wd));
    if (event->mask & IN_Q_OVERFLOW) {
        watcher_clear(update->watcher);
    } else if (event->wd == update->state->root && event->mask & SELF_GONE) {
        log_event(update, event->mask & IN_DELETE_SELF ? "remove" : "rename", "", true);
        watcher_clear(update->watcher);
    } else if (event->mask & IN_IGNORED) {
        js_remove(update->state->dirs, key);
    } else if (dir && event->len) {
        return on_entry_event(update, event, dir, err);
    }
    return true;
}

static bool read_events(struct update *update, struct error *err)
{
    _Alignas(struct inotify_event) char block[16 * KIB];
    while (js_len(update->state->events) < MAX_EVENTS_TO_READ && !*update->watcher->job->stop) {
        ssize_t len = read(update->watcher->inotify, block, sizeof block);
        if (len <= 0)
            break;
        for (ssize_t at = 0; at < len;) {
            const struct inotify_event *event = (const void *)(block + at);
            if (!on_event(update, event, err))
                return false;
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
    return true;
}

/* Adding a watch again gives the same descriptor, unless it is another directory. */
static bool watch_root(struct update *update, struct error *err)
{
    struct watcher *watcher = update->watcher;
    int descriptor = add_watch(watcher, update->root);
    if (descriptor == update->state->root)
        return true;
    watcher_clear(watcher);
    if (!watch_tree(update, "", false, err))
        return false;
    update->state->root = MAX(add_watch(watcher, update->root), 0);
    if (!watcher->is_new)
        log_event(update, "overflow", "", true);
    watcher->is_new = false;
    return true;
}

static int open_root(const struct watcher *watcher, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path root = NO_RESOLVED_PATH;
    return resolved_path_find(&root, watcher->job, watcher->state.path, RESOLVE_EXISTING, err)
               ? resolved_path_open_dir(&root, err)
               : -1;
}

/* The root is open only meanwhile, since the kernel reports no removal of an open directory. */
bool watcher_update(struct watcher *watcher, struct error *err)
{
    struct error no_root;
    AUTO_FD int root = open_root(watcher, &no_root);
    struct update update = {.watcher = watcher, .state = &watcher->state, .root = root};
    if (!read_events(&update, err) || (root >= 0 && !watch_root(&update, err))) {
        watcher_clear(watcher);
        return false;
    }
    if (root >= 0 || js_len(watcher->state.events) ||
        (watcher->job->request.consume && !watcher->is_new))
        return true;
    *err = no_root;
    return false;
}
