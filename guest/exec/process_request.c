#include "guest/exec/process_request.h"

#include <string.h>

#include "guest/exec/activity.h"
#include "guest/exec/process.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

struct plea {
    struct process *process;
    int64_t until_ms;
    size_t limit;
    int64_t cursor[2];
    uint32_t stream; /* 0 if the place is free */
    bool is_read;
    bool is_text;
};

static struct plea pleas[MAX_PROCESS_REQUESTS];

/* The latest writes and stops. After a disconnect or a takeover, those whose results Redis does not
 * have yet come again. One that was refused must be refused again, as its result may be on its way.
 */
static struct handled {
    char *run;
    enum error_code code;
    char *message;
} handled[2 * MAX_PROCESS_REQUESTS];
static size_t handled_count;

static const struct handled *find_handled(const char *run)
{
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        if (text_equal(handled[i].run, run))
            return &handled[i];
    return NULL;
}

/* `refusal` is NULL if it was done. */
static void note_handled(const char *run, const struct error *refusal)
{
    if (find_handled(run))
        return;
    struct handled *entry = &handled[handled_count++ % COUNT_OF(handled)];
    mem_set(&entry->run, run);
    entry->code = refusal ? refusal->code : ERROR_NONE;
    mem_set(&entry->message, refusal ? refusal->message : NULL);
}

static void answer(uint32_t stream, json_object *reply, struct bytes raw)
{
    js_set_str(reply, "kind", exec_kind_name(EXEC_PROCESS));
    frame_write_message(connection_output(), FRAME_REPLY, stream, reply, raw);
}

static void answer_with_state(uint32_t stream, const struct process *process)
{
    AUTO_JS json_object *reply = json_object_new_object();
    if (process)
        process_describe(process, reply);
    answer(stream, reply, bytes_of(""));
}

static void list(uint32_t stream, const json_object *request)
{
    AUTO_JS json_object *reply = json_object_new_object();
    json_object *all = js_array(reply, "processes");
    const struct process *process;
    for (size_t i = 0; (process = process_at(i)); i++)
        if (!process->is_superseded)
            process_describe(process, js_push_object(all));
    if (js_get(request, "window_ms"))
        activity_describe(reply, js_int(request, "window_ms", 0));
    answer(stream, reply, bytes_of(""));
}

/* What a read would get of one stream. Text waits for the rest of a character. */
static struct bytes unread(const struct plea *plea, size_t stream, int64_t *dropped)
{
    const struct backlog *backlog = &plea->process->outputs[stream];
    int64_t first = backlog->total - (int64_t)backlog->kept.len;
    *dropped = MAX(first - plea->cursor[stream], 0);
    struct bytes rest =
        bytes_after(buf_bytes(&backlog->kept), (size_t)(plea->cursor[stream] + *dropped - first));
    size_t len = MIN(rest.len, plea->limit);
    bool is_all = plea->process->end && len == rest.len;
    return (struct bytes){rest.data, plea->is_text && !is_all ? utf8_whole(rest.data, len) : len};
}

static void answer_read(struct plea *plea)
{
    AUTO_JS json_object *reply = json_object_new_object();
    AUTO_BUF struct buf raw = {0};
    int64_t all_dropped = 0;
    bool has_more = false;
    for (size_t i = 0; i < 2; i++) {
        int64_t dropped;
        struct bytes data = unread(plea, i, &dropped);
        buf_add(&raw, data.data, data.len);
        if (i == 0)
            js_set_int(reply, "stdout", (int64_t)data.len);
        plea->cursor[i] += dropped + (int64_t)data.len;
        all_dropped += dropped;
        has_more |= unread(plea, i, &dropped).len > 0;
    }
    js_setf(reply, "cursor", "%s.%lld.%lld", plea->process->serial, (long long)plea->cursor[0],
            (long long)plea->cursor[1]);
    js_set_int(reply, "dropped_bytes", all_dropped);
    js_set_bool(reply, "truncated", has_more);
    process_describe(plea->process, reply);
    answer(plea->stream, reply, buf_bytes(&raw));
}

static bool read_cursor(struct plea *plea, const char *cursor, struct error *err)
{
    const struct process *process = plea->process;
    if (!cursor || !*cursor)
        return true;
    char *at = strchr(cursor, '.');
    bool is_sound = at && text_starts(cursor, process->serial);
    for (size_t i = 0; is_sound && i < 2; i++) {
        plea->cursor[i] = strtoll(at + 1, &at, 10);
        is_sound = *at == (i ? '\0' : '.') && plea->cursor[i] >= 0 &&
                   plea->cursor[i] <= process->outputs[i].total;
    }
    return is_sound ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"cursor\" is not from a read of process \"%s\" since it was last "
                     "started: read without one",
                     process->name);
}

static bool wait_on(uint32_t stream, struct process *process, const json_object *request,
                    struct error *err)
{
    struct plea *plea = pleas;
    while (plea->stream)
        if (++plea == pleas + COUNT_OF(pleas))
            return error_set(err, ERROR_SANDBOX_FAILED, "too many requests are open");
    bool is_read = text_equal(js_str(request, "action"), "read");
    *plea = (struct plea){process, is_read ? clock_ms() + js_int(request, "wait_ms", 0) : INT64_MAX,
                          (size_t)js_int(request, "limit", 0), .is_read = is_read,
                          .is_text = !js_bool(request, "raw")};
    if (!read_cursor(plea, js_str(request, "cursor"), err))
        return false;
    plea->stream = stream;
    process->holders++;
    return true;
}

static bool refuse_unknown(const char *name, struct error *err)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; process_at(i); i++)
        if (!process_at(i)->is_superseded)
            buf_add_item(&names, process_at(i)->name);
    return error_set(err, ERROR_NOT_FOUND,
                     "the sandbox has no process \"%s\": start it. It has: %s", name,
                     names.len ? buf_text(&names) : "none");
}

static bool begin(uint32_t stream, json_object *request, struct bytes data, struct error *err)
{
    const char *action = js_str(request, "action");
    const char *run = js_str_or(request, "run", "");
    struct process *process = process_named(js_str(request, "name"));
    if (text_equal(action, "list")) {
        list(stream, request);
        return true;
    }
    const struct handled *earlier = find_handled(run);
    if (earlier && earlier->code)
        return error_set(err, earlier->code, "%s", earlier->message);
    if (earlier && !(process && process->is_stopping && text_equal(action, "stop"))) {
        answer_with_state(stream, process);
        return true;
    }
    if (!process)
        return refuse_unknown(js_str_or(request, "name", ""), err);
    if (text_equal(action, "write")) {
        if (!process_write(process, data, js_bool(request, "eof"), err))
            return false;
        process_resize(process, request);
        note_handled(run, NULL);
        answer_with_state(stream, process);
        return true;
    }
    if (text_equal(action, "stop")) {
        process_stop(process);
        note_handled(run, NULL);
    }
    return wait_on(stream, process, request, err);
}

void process_request_open(uint32_t stream, json_object *request, struct bytes data)
{
    struct error err;
    if (begin(stream, request, data, &err))
        return;
    if (!text_equal(js_str(request, "action"), "read"))
        note_handled(js_str_or(request, "run", ""), &err);
    connection_reply_error(stream, &err);
}

static void close_plea(struct plea *plea)
{
    if (plea->stream)
        plea->process->holders--;
    plea->stream = 0;
}

void process_requests_on_frame(const struct frame *frame)
{
    for (size_t i = 0; frame->type == FRAME_CANCEL && i < COUNT_OF(pleas); i++)
        if (pleas[i].stream == frame->stream)
            close_plea(&pleas[i]);
}

void process_requests_on_disconnect(void)
{
    for (size_t i = 0; i < COUNT_OF(pleas); i++)
        close_plea(&pleas[i]);
}

void process_requests_watch(struct poller *poller)
{
    for (size_t i = 0; i < COUNT_OF(pleas); i++)
        if (pleas[i].stream)
            poller_wake_at(poller, pleas[i].until_ms);
}

static bool is_due(const struct plea *plea)
{
    int64_t dropped;
    return plea->process->end || clock_ms() >= plea->until_ms ||
           (plea->is_read && (unread(plea, 0, &dropped).len || unread(plea, 1, &dropped).len));
}

void process_requests_serve(void)
{
    for (struct plea *plea = pleas; plea < pleas + COUNT_OF(pleas); plea++) {
        if (!plea->stream || !is_due(plea))
            continue;
        if (plea->is_read)
            answer_read(plea);
        else
            answer_with_state(plea->stream, plea->process);
        close_plea(plea);
    }
}
