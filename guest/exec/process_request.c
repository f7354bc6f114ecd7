#include "guest/exec/process_request.h"

#include <string.h>

#include "guest/exec/activity.h"
#include "guest/exec/process.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

/* A read or a stop that has not been answered yet. */
static struct waiter {
    struct process *process;
    int64_t until_ms;
    size_t limit;
    int64_t cursor[2];
    uint32_t stream; /* 0 if the slot is free */
    bool is_read;
    bool is_text;
} waiters[MAX_PROCESS_REQUESTS];

/* The latest writes and stops. After a disconnect or a takeover, the worker resends those whose
 * results are not in Redis yet. A failed one must fail again, as its result may be in flight. */
static struct handled {
    char *run;
    enum error_code code;
    char *message;
} handled[2 * MAX_PROCESS_REQUESTS];
static size_t handled_count;

static const struct handled *find_handled(const char *run)
{
    for (size_t i = 0; run && i < COUNT_OF(handled); i++)
        if (text_equal(handled[i].run, run))
            return &handled[i];
    return NULL;
}

/* `err` is NULL if it succeeded. */
static void remember(const char *run, const struct error *err)
{
    if (find_handled(run))
        return;
    struct handled *entry = &handled[handled_count++ % COUNT_OF(handled)];
    mem_set(&entry->run, run);
    entry->code = err ? err->code : ERROR_NONE;
    mem_set(&entry->message, err ? err->message : NULL);
}

static json_object *state_reply(const struct process *process)
{
    struct process_reply reply = process_describe(process);
    return process_encode_reply(&reply);
}

static json_object *list_reply(int64_t window_ms)
{
    AUTO_JS json_object *all = json_object_new_array();
    for (size_t i = 0; process_at(i); i++)
        if (!process_at(i)->is_superseded)
            json_object_array_add(all, state_reply(process_at(i)));
    struct process_reply reply = process_describe(NULL);
    reply.processes = all;
    if (window_ms)
        activity_describe(&reply, window_ms);
    return process_encode_reply(&reply);
}

/* What a read would get of one stream. A text read does not end inside a UTF-8 character. */
static struct bytes unread(const struct waiter *waiter, size_t stream, int64_t *dropped)
{
    const struct backlog *backlog = &waiter->process->outputs[stream];
    int64_t first = backlog->total - (int64_t)backlog->kept.len;
    *dropped = MAX(first - waiter->cursor[stream], 0);
    struct bytes data =
        bytes_after(buf_bytes(&backlog->kept), (size_t)(waiter->cursor[stream] + *dropped - first));
    size_t len = MIN(data.len, waiter->limit);
    bool is_all = waiter->process->state == PROCESS_ENDED && len == data.len;
    return (struct bytes){data.data,
                          waiter->is_text && !is_all ? utf8_complete_len(data.data, len) : len};
}

static json_object *read_reply(struct waiter *waiter, struct buf *raw)
{
    struct process_reply reply = process_describe(waiter->process);
    reply.dropped_bytes = 0;
    for (size_t i = 0; i < 2; i++) {
        int64_t dropped;
        struct bytes data = unread(waiter, i, &dropped);
        buf_add(raw, data.data, data.len);
        if (i == 0)
            reply.stdout = (int64_t)data.len;
        waiter->cursor[i] += dropped + (int64_t)data.len;
        reply.dropped_bytes += dropped;
        reply.truncated |= unread(waiter, i, &dropped).len > 0;
    }
    AUTO_FREE char *cursor = mem_printf("%s.%lld.%lld", waiter->process->serial,
                                        (long long)waiter->cursor[0], (long long)waiter->cursor[1]);
    reply.cursor = cursor;
    return process_encode_reply(&reply);
}

static bool parse_cursor(struct waiter *waiter, const char *cursor, struct error *err)
{
    const struct process *process = waiter->process;
    if (!cursor || !*cursor)
        return true;
    char *at = strchr(cursor, '.');
    bool is_valid = at && text_starts(cursor, process->serial);
    for (size_t i = 0; is_valid && i < 2; i++) {
        waiter->cursor[i] = strtoll(at + 1, &at, 10);
        is_valid = *at == (i ? '\0' : '.') && waiter->cursor[i] >= 0 &&
                   waiter->cursor[i] <= process->outputs[i].total;
    }
    return is_valid ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"cursor\" is not from a read of process \"%s\" since it was last "
                     "started: read without one",
                     process->name);
}

static bool add_waiter(uint32_t stream, struct process *process,
                       const struct process_request *request, struct error *err)
{
    struct waiter *waiter = waiters;
    while (waiter->stream)
        if (++waiter == waiters + COUNT_OF(waiters))
            return error_set(err, ERROR_SANDBOX_FAILED, "too many requests are open");
    bool is_read = text_equal(request->action, "read");
    *waiter = (struct waiter){.process = process,
                              .until_ms = is_read ? clock_ms() + request->wait_ms : INT64_MAX,
                              .limit = (size_t)request->limit,
                              .is_read = is_read,
                              .is_text = !request->raw};
    if (!parse_cursor(waiter, request->cursor, err))
        return false;
    waiter->stream = stream;
    process->references++;
    return true;
}

static bool fail_unknown_name(const char *name, struct error *err)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; process_at(i); i++)
        if (!process_at(i)->is_superseded)
            buf_add_item(&names, process_at(i)->name);
    return error_set(err, ERROR_NOT_FOUND,
                     "the sandbox has no process \"%s\": start it. It has: %s", name ? name : "",
                     names.len ? buf_text(&names) : "none");
}

static bool perform(uint32_t stream, const struct process_request *request, struct bytes data,
                    struct error *err)
{
    struct process *process = process_named(request->name);
    bool is_stop = text_equal(request->action, "stop");
    const struct handled *earlier = find_handled(request->run);
    if (earlier && earlier->code)
        return error_set(err, earlier->code, "%s", earlier->message);
    if (earlier && !(is_stop && process && process->state == PROCESS_STOPPING)) {
        connection_reply(stream, state_reply(process), bytes_of(""));
        return true;
    }
    if (!process)
        return fail_unknown_name(request->name, err);
    if (text_equal(request->action, "write")) {
        if (!process_write(process, data, request->eof, err))
            return false;
        process_resize(process, request->rows, request->columns);
        remember(request->run, NULL);
        connection_reply(stream, state_reply(process), bytes_of(""));
        return true;
    }
    if (is_stop) {
        process_stop(process);
        remember(request->run, NULL);
    }
    return add_waiter(stream, process, request, err);
}

void process_request_open(uint32_t stream, const json_object *message, struct bytes data)
{
    struct process_request request = process_request_read(message);
    struct error err;
    if (text_equal(request.action, "list")) {
        connection_reply(stream, list_reply(request.window_ms), bytes_of(""));
    } else if (!perform(stream, &request, data, &err)) {
        if (!text_equal(request.action, "read"))
            remember(request.run, &err);
        connection_reply_error(stream, &err);
    }
}

static void remove_waiter(struct waiter *waiter)
{
    if (waiter->stream)
        waiter->process->references--;
    waiter->stream = 0;
}

void process_requests_on_frame(const struct frame *frame)
{
    for (size_t i = 0; frame->type == FRAME_CANCEL && i < COUNT_OF(waiters); i++)
        if (waiters[i].stream == frame->stream)
            remove_waiter(&waiters[i]);
}

void process_requests_on_disconnect(void)
{
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        remove_waiter(&waiters[i]);
}

void process_requests_watch(struct poller *poller)
{
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        if (waiters[i].stream)
            poller_wake_at(poller, waiters[i].until_ms);
}

static bool is_due(const struct waiter *waiter)
{
    int64_t dropped;
    return waiter->process->state == PROCESS_ENDED || clock_ms() >= waiter->until_ms ||
           (waiter->is_read &&
            (unread(waiter, 0, &dropped).len || unread(waiter, 1, &dropped).len));
}

void process_requests_serve(void)
{
    for (struct waiter *waiter = waiters; waiter < waiters + COUNT_OF(waiters); waiter++) {
        if (!waiter->stream || !is_due(waiter))
            continue;
        AUTO_BUF struct buf raw = {0};
        json_object *reply =
            waiter->is_read ? read_reply(waiter, &raw) : state_reply(waiter->process);
        connection_reply(waiter->stream, reply, buf_bytes(&raw));
        remove_waiter(waiter);
    }
}
