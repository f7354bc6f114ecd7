#include "guest/exec/process_request.h"

#include <string.h>

#include "guest/exec/activity.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define PID_TIMEOUT_MS 2000 /* a program may wait far longer for a free pid */

struct pending_request {
    struct process *process; /* NULL for a list */
    int64_t until_ms;
    int64_t window_ms; /* of a list */

    size_t dropped_input; /* of a write */

    bool is_start;
    bool is_read;
    bool is_text;
    size_t limit;
    int64_t cursor[2];
};

static json_object *state_reply(const struct process *process, size_t dropped_input)
{
    struct process_reply reply = process_describe(process);
    reply.dropped_input = (int64_t)dropped_input;
    return process_reply_write(&reply);
}

static json_object *list_reply(int64_t window_ms)
{
    AUTO_JS json_object *all = json_object_new_array();
    for (size_t i = 0; process_at(i); i++)
        if (!process_at(i)->is_superseded)
            json_object_array_add(all, state_reply(process_at(i), 0));
    struct process_reply reply = process_describe(NULL);
    reply.processes = all;
    if (window_ms)
        activity_describe(&reply, window_ms);
    return process_reply_write(&reply);
}

/* What a read would get of one stream. A text read does not end inside a UTF-8 character. */
static struct bytes unread(const struct pending_request *pending, size_t stream, int64_t *dropped)
{
    const struct backlog *backlog = &pending->process->outputs[stream];
    int64_t first = backlog->total - (int64_t)backlog->kept.len;
    *dropped = MAX(first - pending->cursor[stream], 0);
    struct bytes data = bytes_after(buf_bytes(&backlog->kept),
                                    (size_t)(pending->cursor[stream] + *dropped - first));
    size_t len = MIN(data.len, pending->limit);
    bool is_all = pending->process->state == PROCESS_ENDED && len == data.len;
    return (struct bytes){data.data,
                          pending->is_text && !is_all ? utf8_complete_len(data.data, len) : len};
}

static json_object *read_reply(struct pending_request *pending, struct buf *raw)
{
    struct process_reply reply = process_describe(pending->process);
    reply.dropped_bytes = 0;
    for (size_t i = 0; i < 2; i++) {
        int64_t dropped;
        struct bytes data = unread(pending, i, &dropped);
        buf_add(raw, data.data, data.len);
        if (i == 0)
            reply.stdout = (int64_t)data.len;
        pending->cursor[i] += dropped + (int64_t)data.len;
        reply.dropped_bytes += dropped;
        reply.truncated |= unread(pending, i, &dropped).len > 0;
    }
    AUTO_FREE char *cursor =
        mem_printf("%s.%lld.%lld", pending->process->serial, (long long)pending->cursor[0],
                   (long long)pending->cursor[1]);
    reply.cursor = cursor;
    return process_reply_write(&reply);
}

static bool parse_cursor(struct pending_request *pending, const char *cursor, struct error *err)
{
    const struct process *process = pending->process;
    if (!cursor || !*cursor)
        return true;
    char *at = strchr(cursor, '.');
    bool is_valid = at && text_starts(cursor, process->serial);
    for (size_t i = 0; is_valid && i < 2; i++) {
        pending->cursor[i] = strtoll(at + 1, &at, 10);
        is_valid = *at == (i ? '\0' : '.') && pending->cursor[i] >= 0 &&
                   pending->cursor[i] <= process->outputs[i].total;
    }
    return is_valid ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"cursor\" is not from a read of process \"%s\" since it was last "
                     "started: read without one",
                     process->name);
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

static bool apply(struct pending_request *pending, const struct process_request *request,
                  struct bytes data, struct error *err)
{
    if (text_equal(request->action, "list"))
        return true;
    pending->process = process_named(request->name);
    if (!pending->process)
        return fail_unknown_name(request->name, err);
    if (text_equal(request->action, "write")) {
        if (!process_write(pending->process, data, request->eof, err))
            return false;
        pending->dropped_input = pending->process->dropped_input;
        process_resize(pending->process, request->rows, request->columns);
        return true;
    }
    if (text_equal(request->action, "stop")) {
        process_stop(pending->process);
        pending->until_ms = INT64_MAX;
        return true;
    }
    if (text_equal(request->action, "signal"))
        return process_signal(pending->process, (int)request->signal, err);
    pending->is_read = true;
    pending->until_ms = clock_ms() + request->wait_ms;
    if (!parse_cursor(pending, request->cursor, err))
        return false;
    for (size_t i = 0; i < 2; i++) {
        struct backlog *backlog = &pending->process->outputs[i];
        backlog->acknowledged = MAX(backlog->acknowledged, pending->cursor[i]);
    }
    return true;
}

struct pending_request *process_request_start(const struct exec_request *exec, struct bytes data,
                                              struct error *err)
{
    struct process_request request = process_request_read(exec->process_request);
    AUTO_FREE struct pending_request *pending = mem_alloc(sizeof *pending);
    *pending = (struct pending_request){
        .window_ms = request.window_ms, .is_text = !request.raw, .limit = (size_t)request.limit};
    if (!apply(pending, &request, data, err))
        return NULL;
    if (exec->timeout_ms)
        pending->until_ms = MIN(pending->until_ms, clock_ms() + exec->timeout_ms);
    if (pending->process)
        pending->process->references++;
    return STEAL(pending);
}

struct pending_request *process_request_await_pid(struct process *process)
{
    struct pending_request *pending = mem_alloc(sizeof *pending);
    *pending = (struct pending_request){
        .process = process, .until_ms = clock_ms() + PID_TIMEOUT_MS, .is_start = true};
    process->references++;
    return pending;
}

void process_request_cancel(struct pending_request *pending)
{
    pending->until_ms = 0;
}

static bool is_due(const struct pending_request *pending)
{
    int64_t dropped;
    return clock_ms() >= pending->until_ms || pending->process->state == PROCESS_ENDED ||
           (pending->is_start && pending->process->pid) ||
           (pending->is_read &&
            (unread(pending, 0, &dropped).len || unread(pending, 1, &dropped).len));
}

void process_request_watch(const struct pending_request *pending, struct poller *poller)
{
    poller_wake_at(poller, is_due(pending) ? 0 : pending->until_ms);
}

json_object *process_request_serve(struct pending_request *pending, struct buf *raw)
{
    if (!pending->process)
        return list_reply(pending->window_ms);
    if (!is_due(pending))
        return NULL;
    if (pending->is_start)
        return process_start_reply(pending->process, false);
    return pending->is_read ? read_reply(pending, raw)
                            : state_reply(pending->process, pending->dropped_input);
}

void process_request_free(struct pending_request *pending)
{
    if (pending && pending->process)
        pending->process->references--;
    free(pending);
}
