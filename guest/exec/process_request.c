#include "guest/exec/process_request.h"

#include <string.h>

#include "guest/exec/activity.h"
#include "guest/snapshot/captures.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define PID_TIMEOUT_MS 2000 /* a program may wait far longer for a free pid */
#define MAX_NAMES_SHOWN 16

/* Fewer than may run, so that reads that wait never keep another from starting. */
#define MAX_WAITING_READS (MAX_POLLS - 32)

struct pending_request {
    struct process *process; /* NULL for a list */
    int64_t until_ms;
    int64_t window_ms; /* of a list */

    size_t dropped_input; /* of a write */

    bool is_start;
    int64_t pid_until_ms;

    bool is_read; /* or a start that returns output */
    bool is_text;
    size_t limit; /* of each stream, or of a list's labels */
    int64_t cursor[2];
    struct reader *reader; /* or NULL */
    uint64_t read_number;  /* among the reader's */
    int64_t hold_ms;

    bool is_waiting;
    TAILQ_ENTRY(pending_request) link;
};

static TAILQ_HEAD(, pending_request) waiting_reads = TAILQ_HEAD_INITIALIZER(waiting_reads);
static size_t waiting_count;

static json_object *state_reply(const struct process *process, size_t dropped_input)
{
    struct process_reply reply = process_describe(process);
    reply.dropped_input = (int64_t)dropped_input;
    return process_reply_write(&reply);
}

static json_object *list_reply(const struct pending_request *pending)
{
    AUTO_JS json_object *all = json_object_new_array();
    struct process_reply reply = process_describe(NULL);
    size_t room = pending->limit;
    const struct process *process;
    for (size_t i = 0; (process = process_at(i)); i++) {
        if (process->is_superseded)
            continue;
        json_object *state = state_reply(process, 0);
        json_object_array_add(all, state);
        if (process->label && pending->limit)
            js_set_str(state, "label", process->label);
        if (js_get(state, "label") && js_size(js_get(state, "label")) <= room) {
            room -= js_size(js_get(state, "label"));
        } else if (process->label) {
            js_remove(state, "label");
            reply.truncated = true;
        }
    }
    reply.processes = all;
    if (pending->window_ms)
        activity_describe(&reply, pending->window_ms);
    return process_reply_write(&reply);
}

/* What a read would get of one stream. A text read does not end inside a UTF-8 character. */
static struct bytes unread(const struct pending_request *pending, size_t stream, int64_t *dropped)
{
    const struct backlog *backlog = &pending->process->outputs[stream];
    int64_t first = backlog_start(backlog);
    *dropped = MAX(first - pending->cursor[stream], 0);
    struct bytes data = bytes_after(buf_bytes(&backlog->kept),
                                    (size_t)(pending->cursor[stream] + *dropped - first));
    size_t len = MIN(data.len, pending->limit);
    bool is_all = pending->process->state == PROCESS_ENDED && len == data.len;
    return (struct bytes){data.data,
                          pending->is_text && !is_all ? utf8_complete_len(data.data, len) : len};
}

static bool is_superseded(const struct pending_request *pending)
{
    return pending->reader && pending->reader->reads != pending->read_number;
}

/* The hold lasts `hold_ms` beyond the reply, unless the reader has no more to come. */
static void renew_hold(const struct pending_request *pending, bool is_complete)
{
    if (pending->reader && !is_superseded(pending))
        pending->reader->until_ms =
            is_complete || !pending->hold_ms ? 0 : clock_ms() + pending->hold_ms;
}

static json_object *read_reply(struct pending_request *pending, struct process_reply reply,
                               struct buf *raw)
{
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
    char capture[CAPTURE_SIZE];
    if (!reply.running && captures_unchanged_since(capture))
        reply.unchanged_since = capture;
    renew_hold(pending, !reply.running && !reply.truncated);
    return process_reply_write(&reply);
}

/* Without output, a first reply has the state of the start, even if a short program has ended. */
static json_object *start_reply(struct pending_request *pending, bool is_join, struct buf *raw)
{
    struct process_reply reply = process_describe(pending->process);
    reply.made_workdir = pending->process->made_workdir;
    reply.dropped_input = (int64_t)pending->process->dropped_input;
    if (pending->is_read)
        return read_reply(pending, reply, raw);
    if (!is_join) {
        reply.running = true;
        reply.exit_code = reply.signal = -1;
        reply.oom_killed = reply.timed_out = reply.halted = false;
    }
    return process_reply_write(&reply);
}

static bool parse_cursor(struct pending_request *pending, const char *cursor, struct error *err)
{
    const struct process *process = pending->process;
    if (!cursor || !*cursor)
        return true;
    if (text_equal(cursor, CURSOR_END)) {
        for (size_t i = 0; i < 2; i++)
            pending->cursor[i] = process->outputs[i].total;
        return true;
    }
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

static bool fail_unknown(const struct process_request *request, struct error *err)
{
    if (request->pid)
        return error_set(err, ERROR_NOT_FOUND, "no process with pid %lld is running",
                         (long long)request->pid);
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; process_at(i) && i <= MAX_NAMES_SHOWN; i++)
        if (!process_at(i)->is_superseded)
            buf_add_item(&names, i < MAX_NAMES_SHOWN ? process_at(i)->name : "...");
    return error_set(err, ERROR_NOT_FOUND,
                     "the sandbox has no process \"%s\": start it. It has: %s",
                     request->name ? request->name : "", names.len ? buf_text(&names) : "none");
}

/* False if the process has no room for another reader. */
static bool begin_read(struct pending_request *pending, const struct process_request *request)
{
    struct process *process = pending->process;
    pending->is_read = true;
    pending->until_ms = clock_ms() + request->wait_ms;
    pending->hold_ms = request->hold_ms;
    if (!request->reader)
        return true;
    struct reader *reader = pending->reader = readers_take(&process->readers, request->reader);
    if (!reader)
        return false;
    pending->read_number = ++reader->reads;
    reader->until_ms = pending->until_ms + request->hold_ms;
    for (size_t i = 0; i < 2; i++)
        reader->cursor[i] = MAX(pending->cursor[i], backlog_start(&process->outputs[i]));
    return true;
}

static void stop_waiting(struct pending_request *pending)
{
    if (!pending->is_waiting)
        return;
    TAILQ_REMOVE(&waiting_reads, pending, link);
    waiting_count--;
    pending->is_waiting = false;
    pending->until_ms = 0;
}

static bool apply_read(struct pending_request *pending, const struct process_request *request,
                       struct error *err)
{
    if (!parse_cursor(pending, request->cursor, err))
        return false;
    if (!begin_read(pending, request))
        return error_set(err, ERROR_QUOTA_EXCEEDED,
                         "a process can have %d named readers: read without \"reader\"",
                         MAX_READERS);
    for (size_t i = 0; i < 2; i++) {
        struct backlog *backlog = &pending->process->outputs[i];
        backlog->acknowledged = MAX(backlog->acknowledged, pending->cursor[i]);
    }
    if (!request->wait_ms)
        return true;
    if (waiting_count == MAX_WAITING_READS)
        stop_waiting(TAILQ_FIRST(&waiting_reads));
    TAILQ_INSERT_TAIL(&waiting_reads, pending, link);
    waiting_count++;
    pending->is_waiting = true;
    return true;
}

static bool apply(struct pending_request *pending, const struct process_request *request,
                  struct bytes data, struct error *err)
{
    if (text_equal(request->action, "list"))
        return true;
    pending->process = request->pid ? process_with_pid(request->pid) : process_named(request->name);
    if (!pending->process)
        return fail_unknown(request, err);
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
    return apply_read(pending, request, err);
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

struct pending_request *process_request_await_start(struct process *process,
                                                    const struct exec_request *exec)
{
    struct process_request read = process_request_read(exec->first_read);
    struct pending_request *pending = mem_alloc(sizeof *pending);
    *pending = (struct pending_request){.process = process,
                                        .is_start = true,
                                        .pid_until_ms = clock_ms() + PID_TIMEOUT_MS,
                                        .is_text = !read.raw,
                                        .limit = (size_t)read.limit};
    if (exec->first_read)
        begin_read(pending, &read);
    process->references++;
    return pending;
}

json_object *process_request_join_start(struct process *process, const struct exec_request *exec,
                                        struct buf *raw)
{
    struct pending_request *pending = process_request_await_start(process, exec);
    json_object *reply = start_reply(pending, true, raw);
    process_request_free(pending);
    return reply;
}

void process_request_cancel(struct pending_request *pending)
{
    pending->until_ms = pending->pid_until_ms = 0;
}

/* A start returns with less than `limit` only at the program's end, or at its deadline. */
static bool has_enough_output(const struct pending_request *pending, size_t stream)
{
    int64_t dropped;
    if (pending->is_start)
        return (size_t)pending->process->outputs[stream].total >= pending->limit;
    return unread(pending, stream, &dropped).len;
}

static int64_t due_ms(const struct pending_request *pending)
{
    const struct process *process = pending->process;
    if (!process || process->state == PROCESS_ENDED)
        return 0;
    if (pending->is_start && !process->pid)
        return pending->pid_until_ms;
    bool has_output =
        pending->is_read && (has_enough_output(pending, 0) || has_enough_output(pending, 1));
    return has_output || is_superseded(pending) ? 0 : pending->until_ms;
}

void process_request_watch(const struct pending_request *pending, struct poller *poller)
{
    poller_wake_at(poller, due_ms(pending));
}

json_object *process_request_serve(struct pending_request *pending, struct buf *raw)
{
    if (!pending->process)
        return list_reply(pending);
    if (clock_ms() < due_ms(pending))
        return NULL;
    if (pending->is_start)
        return start_reply(pending, false, raw);
    return pending->is_read ? read_reply(pending, process_describe(pending->process), raw)
                            : state_reply(pending->process, pending->dropped_input);
}

void process_request_free(struct pending_request *pending)
{
    if (!pending)
        return;
    stop_waiting(pending);
    if (pending->process)
        pending->process->references--;
    free(pending);
}
