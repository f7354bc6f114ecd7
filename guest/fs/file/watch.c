/* The watch job: a page of a watcher's log. Events stay there until a later cursor shows that they
 * have arrived, so a job that is sent again loses none. With `consume`, a job drops those that it
 * returns. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/fdpass.h"
#include "guest/fs/file/entry.h"
#include "guest/fs/file/watcher.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define STOP_POLL_MS 50
#define MAX_STATE_BYTES ((size_t)(64 * MIB))

struct watch {
    struct file_job *job;
    struct watcher watcher;
    int file; /* of the state */
};

static void watch_free(struct watch *watch)
{
    json_object_put(watch->watcher.state.dirs);
    json_object_put(watch->watcher.state.events);
    fd_close(&watch->watcher.inotify);
    fd_close(&watch->file);
}

/* Jobs of one watcher take turns. Closing the file releases the lock. */
static bool acquire(struct watch *watch, struct error *err)
{
    int fds[WATCHER_FD_COUNT];
    if (!fdpass_receive(watch->job->input, fds, WATCHER_FD_COUNT))
        return error_system(err, "receiving the watcher");
    watch->watcher.inotify = fds[WATCHER_INOTIFY];
    watch->file = fds[WATCHER_STATE];
    while (fcntl(watch->file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0) {
        if (errno != EAGAIN && errno != EACCES)
            return error_system(err, "locking the watcher");
        if (!file_may_continue(watch->job, err))
            return false;
        clock_sleep_ms(STOP_POLL_MS);
    }
    return true;
}

static bool load(struct watch *watch, struct error *err)
{
    const struct file_request *request = &watch->job->request;
    AUTO_BUF struct buf text = {0};
    if (lseek(watch->file, 0, SEEK_SET) != 0 || !fs_read_all(watch->file, &text, MAX_STATE_BYTES))
        return error_system(err, "reading the watcher");
    AUTO_JS json_object *message = js_parse(buf_bytes(&text));
    struct watcher_state old = watcher_state_read(message);
    if (old.path && (!text_equal(old.path, request->path) || old.recursive != request->recursive ||
                     old.user != geteuid()))
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"cursor\" is of a watch of %.1000s: give the same \"path\", "
                         "\"recursive\" and \"user\" as at its start",
                         old.path);
    watch->watcher.is_new = !request->position;
    watch->watcher.state = (struct watcher_state){
        .path = request->path,
        .recursive = request->recursive,
        .user = geteuid(),
        .root = old.root,
        .dirs = old.dirs ? json_object_get(old.dirs) : json_object_new_object(),
        .first = old.path ? old.first : MAX(request->position, 1),
        .events = old.events ? json_object_get(old.events) : json_object_new_array()};
    return true;
}

static bool drop_delivered(struct watch *watch, struct error *err)
{
    struct watcher_state *state = &watch->watcher.state;
    int64_t position = watch->job->request.consume ? 0 : watch->job->request.position;
    int64_t count = position ? position - state->first : 0;
    if (count < 0 || count > (int64_t)js_len(state->events))
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"cursor\" is out of date: give that of the watch's latest result");
    if (count)
        json_object_array_del_idx(state->events, 0, (size_t)count);
    state->first += count;
    return true;
}

static bool invalidate(const struct watch *watch, struct error *err)
{
    return ftruncate(watch->file, 1) == 0 || error_system(err, "storing the watcher");
}

static bool store(const struct watch *watch, struct error *err)
{
    AUTO_JS json_object *message = watcher_state_write(&watch->watcher.state);
    return (lseek(watch->file, 0, SEEK_SET) == 0 && fs_write_all(watch->file, js_text(message))) ||
           error_system(err, "storing the watcher");
}

/* The state is unknown from the first event read until it is stored, in case of a kill. */
static bool update(struct watch *watch, struct error *err)
{
    if (!invalidate(watch, err))
        return false;
    bool is_updated = watcher_update(&watch->watcher, err);
    return store(watch, err) && is_updated;
}

static bool await_events(struct watch *watch, struct error *err)
{
    int64_t until_ms = clock_ms() + watch->job->request.wait_ms;
    if (!update(watch, err))
        return false;
    for (int64_t left_ms;
         !js_len(watch->watcher.state.events) && (left_ms = until_ms - clock_ms()) > 0;) {
        struct pollfd events = {.fd = watch->watcher.inotify, .events = POLLIN};
        if (!file_may_continue(watch->job, err) ||
            (poll(&events, 1, (int)MIN(left_ms, STOP_POLL_MS)) > 0 && !update(watch, err)))
            return false;
    }
    return true;
}

static json_object *describe_event(struct file_job *job, const json_object *logged)
{
    struct file_event event = file_event_read(logged);
    bool has_entry = job->request.details && !text_equal(event.event, "remove") &&
                     !text_equal(event.event, "rename");
    struct error ignored;
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    AUTO_JS json_object *entry = NULL;
    if (has_entry && resolved_path_resolve(&target, event.path, RESOLVE_LINK, &ignored))
        event.entry = entry = entry_describe(job, target.dir, target.name, target.path);
    event.by_job = event.by_job && job->request.details;
    return file_event_write(&event);
}

static void report(struct watch *watch)
{
    struct file_job *job = watch->job;
    const struct watcher_state *state = &watch->watcher.state;
    json_object *page = job->answer.events = json_object_new_array();
    for (size_t used = 0; js_len(page) < js_len(state->events);) {
        AUTO_JS json_object *event = describe_event(job, js_at(state->events, js_len(page)));
        used += js_size(event);
        if (js_len(page) && used > job->room) {
            job->answer.truncated_by = "bytes";
            break;
        }
        json_object_array_add(page, STEAL(event));
    }
    job->answer.cursor = job->cursor = mem_printf(
        "%s-%lld", job->request.watcher, (long long)state->first + (long long)js_len(page));
}

static bool drop_reported(struct watch *watch, struct error *err)
{
    struct watcher_state *state = &watch->watcher.state;
    size_t count = js_len(watch->job->answer.events);
    if (!count)
        return true;
    json_object_array_del_idx(state->events, 0, count);
    state->first += (int64_t)count;
    return invalidate(watch, err) && store(watch, err);
}

bool file_watch(struct file_job *job, struct error *err)
{
    CLEANUP(watch_free)
    struct watch watch = {.job = job, .watcher = {.job = job, .inotify = -1}, .file = -1};
    if (!acquire(&watch, err) || !load(&watch, err) || !drop_delivered(&watch, err))
        return false;
    bool is_done = await_events(&watch, err);
    if (is_done)
        report(&watch);
    if (is_done && job->request.consume)
        is_done = drop_reported(&watch, err);
    bool has_no_cursor = !is_done && !job->request.position;
    if ((job->request.close || has_no_cursor) && ftruncate(watch.file, 0) == 0)
        watcher_clear(&watch.watcher);
    return is_done;
}
