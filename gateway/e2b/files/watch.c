/* Watching a directory, as a stream or by polls. The sandbox keeps the events, and a job consumes
 * those that it returns. A watcher's id has all else that a job needs, so any gateway serves it. */
#include "gateway/e2b/base/connect.h"
#include "gateway/e2b/files/private.h"
#include "lib/util/base64.h"
#include "lib/util/clock.h"
#include "lib/util/js_strict.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "proto/guest.h"

#define WAIT_MS 15000 /* for an event, and so between keep-alives */
#define MAX_UNSENT ((size_t)(256 * KIB))
#define MAX_WATCHER_ID ((size_t)(64 * KIB))

#define WATCHER(F)                                                                                 \
    F(TEXT, cursor) F(TEXT, path) F(TEXT, user) F(BOOL, recursive) F(BOOL, has_entries)
MESSAGE(watcher, WATCHER)

struct watch_call {
    json_object *record;
    struct watcher watcher; /* read from `record` */
    int64_t deadline_ms;    /* of a stream, or 0 */
    bool awaits_room;
};

static void free_watch_call(void *arg)
{
    struct watch_call *self = arg;
    json_object_put(self->record);
    free(self);
}

/* Takes the record. */
static struct watch_call *set_watcher(struct e2b_call *call, json_object *record)
{
    if (!call->state) {
        call->state = mem_alloc(sizeof(struct watch_call));
        call->free_state = free_watch_call;
    }
    struct watch_call *self = call->state;
    js_replace(&self->record, record);
    self->watcher = watcher_read(record);
    return self;
}

static json_object *watch_job(const struct e2b_call *call)
{
    const struct watcher *watcher = &((const struct watch_call *)call->state)->watcher;
    json_object *job = files_job(call, "watch", watcher->path);
    js_set_bool(job, "recursive", watcher->recursive);
    js_set_bool(job, "details", true);
    if (watcher->cursor) {
        js_set_str(job, "cursor", watcher->cursor);
        js_set_bool(job, "consume", true);
    }
    if (watcher->user)
        js_set_str(job, "user", watcher->user);
    else
        js_remove(job, "user");
    return job;
}

/* The first job consumes nothing, so the next returns what it has found. */
static void start(struct e2b_call *call, e2b_result_fn *fn)
{
    AUTO_JS json_object *plain = files_job(call, "watch", js_str(call->body, "path"));
    struct watcher watcher = {.path = js_str(plain, "path"),
                              .user = js_str(plain, "user"),
                              .recursive = js_bool(call->body, "recursive"),
                              .has_entries = js_bool(call->body, "includeEntry")};
    set_watcher(call, watcher_write(&watcher));
    e2b_send(call, watch_job(call), fn);
}

static bool note_start(struct e2b_call *call, const json_object *result)
{
    if (!files_check(call, result))
        return false;
    struct watcher watcher = ((const struct watch_call *)call->state)->watcher;
    watcher.cursor = js_str_or(result, "cursor", "");
    watcher.path = js_str_or(result, "path", "");
    set_watcher(call, watcher_write(&watcher));
    return true;
}

static bool close_watcher(struct e2b_call *call, e2b_result_fn *fn)
{
    json_object *job = watch_job(call);
    js_set_bool(job, "close", true);
    return e2b_send(call, job, fn);
}

static void add_event(json_object *events, const struct watcher *watcher,
                      const struct file_event *event, const char *type)
{
    const char *name = text_equal(watcher->path, "/") ? event->path + (*event->path == '/')
                                                      : path_below(event->path, watcher->path);
    json_object *added = js_push_object(events);
    js_set_str(added, "name", name && *name ? name : ".");
    js_set_str(added, "type", type);
    if (watcher->has_entries && event->entry)
        js_set(added, "entry", files_entry(event->entry, event->path));
}

/* False at an overflow. envd gives a file that it has made to its user, which shows as a chmod. */
static bool add_events(json_object *events, const struct watcher *watcher,
                       const json_object *result)
{
    static const char *const names[] = {"create", "write", "remove", "rename", "chmod", NULL};
    static const char *const types[] = {"EVENT_TYPE_CREATE", "EVENT_TYPE_WRITE",
                                        "EVENT_TYPE_REMOVE", "EVENT_TYPE_RENAME",
                                        "EVENT_TYPE_CHMOD",  NULL};
    const json_object *natives = js_get(result, "events");
    for (size_t i = 0; i < js_len(natives); i++) {
        struct file_event event = file_event_read(js_at(natives, i));
        const char *type = event.event && event.path ? types[text_index(event.event, names)] : NULL;
        if (!type)
            return false;
        add_event(events, watcher, &event, type);
        if (event.by_job && text_equal(event.event, "create"))
            add_event(events, watcher, &event, "EVENT_TYPE_CHMOD");
    }
    return true;
}

static void refuse_overflow(struct e2b_call *call)
{
    e2b_refuse(
        call, HTTP_INTERNAL_ERROR,
        "events are missing, as too many piled up or the directory was replaced: list it again");
}

/* --- Polls --- */

static void on_created(struct e2b_call *call, json_object *result)
{
    if (!note_start(call, result))
        return;
    const struct watch_call *self = call->state;
    AUTO_BUF struct buf id = {0};
    AUTO_JS json_object *reply = json_object_new_object();
    base64_encode(&id, js_text(self->record));
    js_set_str(reply, "watcherId", buf_text(&id));
    e2b_reply(call, HTTP_OK, reply);
}

void files_create_watcher(struct e2b_call *call)
{
    start(call, on_created);
}

static bool read_watcher_id(struct e2b_call *call)
{
    struct bytes id = js_bytes(js_get(call->body, "watcherId"));
    AUTO_BUF struct buf text = {0};
    struct error err;
    bool is_decoded = id.len && id.len <= MAX_WATCHER_ID && base64_decode(&text, id, &err);
    const struct watch_call *self =
        set_watcher(call, is_decoded ? js_parse_strict(buf_bytes(&text), &err) : NULL);
    if (self->watcher.cursor && self->watcher.path)
        return true;
    e2b_refuse(call, HTTP_NOT_FOUND, "there is no watcher with this id");
    return false;
}

static void on_polled(struct e2b_call *call, json_object *result)
{
    if (!files_check(call, result))
        return;
    const struct watch_call *self = call->state;
    AUTO_JS json_object *reply = json_object_new_object();
    if (add_events(js_array(reply, "events"), &self->watcher, result))
        e2b_reply(call, HTTP_OK, reply);
    else
        refuse_overflow(call);
}

void files_get_events(struct e2b_call *call)
{
    if (read_watcher_id(call))
        e2b_send(call, watch_job(call), on_polled);
}

static void on_closed(struct e2b_call *call, json_object *result)
{
    if (e2b_error_of(result) == ERROR_NOT_FOUND || files_check(call, result))
        http_call_reply(call->http, HTTP_OK, bytes_of("{}"));
}

void files_remove_watcher(struct e2b_call *call)
{
    if (read_watcher_id(call))
        close_watcher(call, on_closed);
}

/* --- The stream --- */

/* Takes `value`. */
static void write_message(struct e2b_call *call, const char *kind, json_object *value)
{
    AUTO_JS json_object *message = json_object_new_object();
    js_set(message, kind, value);
    connect_write(call->request, message);
}

static void await_events(struct e2b_call *call);

/* A pause or a kill cancels the job. Another job could resume the sandbox. */
static void on_streamed(struct e2b_call *call, json_object *result)
{
    if (e2b_error_of(result) == ERROR_CANCELLED) {
        e2b_refuse(call, HTTP_BAD_GATEWAY,
                   "The sandbox was not found running: it was paused or killed");
        return;
    }
    if (!files_check(call, result))
        return;
    const struct watch_call *self = call->state;
    AUTO_JS json_object *events = json_object_new_array();
    bool is_whole = add_events(events, &self->watcher, result);
    for (size_t i = 0; i < js_len(events); i++)
        write_message(call, "filesystem", json_object_get(js_at(events, i)));
    if (!js_len(events))
        write_message(call, "keepalive", json_object_new_object());
    if (is_whole)
        await_events(call);
    else if (close_watcher(call, NULL))
        refuse_overflow(call);
}

static void await_events(struct e2b_call *call)
{
    struct watch_call *self = call->state;
    int64_t wait_ms = self->deadline_ms ? MIN(self->deadline_ms - clock_ms(), WAIT_MS) : WAIT_MS;
    self->awaits_room = httpd_unsent(call->request) > MAX_UNSENT;
    if (self->awaits_room)
        return;
    if (wait_ms > 0) {
        json_object *job = watch_job(call);
        js_set(job, "wait_sec", json_object_new_double((double)wait_ms / 1000));
        e2b_send(call, job, on_streamed);
    } else if (close_watcher(call, NULL)) {
        e2b_refuse(call, HTTP_GATEWAY_TIMEOUT, "the watch has reached its timeout");
    }
}

static void on_sent(void *arg)
{
    struct e2b_call *call = arg;
    if (((const struct watch_call *)call->state)->awaits_room)
        await_events(call);
}

static void on_hangup(void *arg)
{
    struct e2b_call *call = arg;
    if (close_watcher(call, NULL))
        httpd_abort(call->request);
}

static void on_started(struct e2b_call *call, json_object *result)
{
    static const struct httpd_events events = {.on_sent = on_sent, .on_close = on_hangup};
    if (!note_start(call, result))
        return;
    struct watch_call *self = call->state;
    const char *timeout = httpd_header(call->request, "Connect-Timeout-Ms");
    int64_t timeout_ms = timeout ? MIN(strtoll(timeout, NULL, 10), INT64_MAX / 2) : 0;
    self->deadline_ms = timeout_ms > 0 ? clock_ms() + timeout_ms : 0;
    httpd_set_events(call->request, &events, call);
    write_message(call, "start", json_object_new_object());
    await_events(call);
}

void files_watch(struct e2b_call *call)
{
    start(call, on_started);
}
