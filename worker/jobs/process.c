/* The process job. */
#include <math.h>
#include <signal.h>
#include <string.h>

#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"

#define MAX_WAIT_SEC 300
#define DEFAULT_HOLD_SEC 30
#define STATE_BYTES 256 /* of a process in a list, without its label */

static int64_t wait_ms_of(struct job_run *job, const char *name, double sec)
{
    if (sec > MAX_WAIT_SEC)
        job_warn(job, "%s was lowered to %d", name, MAX_WAIT_SEC);
    return (int64_t)ceil(MIN(sec, MAX_WAIT_SEC) * 1000);
}

/* The limit leaves room, since a truncated result would lose output that the cursor has passed. */
static struct process_request output_request(struct composer *composer)
{
    struct job_run *job = composer->job;
    struct output_spec spec = output_spec_read(job->body);
    bool base64 = composer->exec->base64 = text_equal(spec.output_encoding, "base64");
    int64_t limit = compose_limit(job, "output_limit", spec.output_limit ? spec.output_limit : -1,
                                  DEFAULT_OUTPUT_LIMIT, compose_room(job, base64) / 2);
    double hold_sec = js_get(job->body, "hold_sec") ? spec.hold_sec : DEFAULT_HOLD_SEC;
    return (struct process_request){.wait_ms = wait_ms_of(job, "wait_sec", spec.wait_sec),
                                    .limit = MAX(limit, base64 ? 1 : 4), /* a character */
                                    .raw = base64,
                                    .reader = spec.reader,
                                    .hold_ms = wait_ms_of(job, "hold_sec", hold_sec)};
}

static bool compose_start(struct composer *composer, struct error *err)
{
    const struct process_start_job *spec = &composer->job->spec.as.process_start;
    struct exec_request *request = &composer->exec->request;
    request->process = spec->name;
    request->pty = spec->pty;
    request->lossless = spec->lossless;
    request->rows = spec->rows;
    request->columns = spec->columns;
    request->eof = spec->eof;
    request->label = spec->label;
    request->last_pid = session_last_pid(composer->job->session);
    if (js_get(composer->job->body, "wait_sec") || spec->reader) {
        struct process_request read = output_request(composer);
        request->first_read = exec_keep(composer->exec, process_request_write(&read));
    }
    if (spec->timeout_sec > 0)
        compose_timeout(composer, spec->timeout_sec);
    return compose_program(composer, err);
}

static bool compose_request(struct composer *composer, struct process_request request)
{
    struct process_selector selector = process_selector_read(composer->job->body);
    request.name = selector.name;
    request.pid = selector.pid;
    request.action = composer->job->spec.type->op;
    composer->exec->request.process_request =
        exec_keep(composer->exec, process_request_write(&request));
    return true;
}

static bool compose_write(struct composer *composer, struct error *err)
{
    const struct process_write_job *spec = &composer->job->spec.as.process_write;
    struct process_request request = {
        .eof = spec->eof, .rows = spec->rows, .columns = spec->columns};
    return compose_request(composer, request) &&
           compose_input(composer, "data", spec->data, spec->encoding, err);
}

static bool compose_read(struct composer *composer, struct error *err)
{
    (void)err;
    struct process_request request = output_request(composer);
    request.cursor = composer->job->spec.as.process_read.cursor;
    return compose_request(composer, request);
}

/* 0 if there is no such signal. */
static int signal_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (!*end)
        return number > 0 && number < NSIG ? (int)number : 0;
    const char *name = text_starts(text, "SIG") ? text + strlen("SIG") : text;
    for (int known = 1; known < NSIG; known++)
        if (text_equal(sigabbrev_np(known), name))
            return known;
    return 0;
}

static bool compose_signal(struct composer *composer, struct error *err)
{
    const struct process_signal_job *spec = &composer->job->spec.as.process_signal;
    struct process_request request = {.signal = signal_number(spec->signal)};
    if (!request.signal)
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"signal\" must be a number from 1 to %d, or a name such as "
                         "\"TERM\", not \"%s\"",
                         NSIG - 1, spec->signal);
    return compose_request(composer, request);
}

static bool compose_stop(struct composer *composer, struct error *err)
{
    (void)err;
    return compose_request(composer, (struct process_request){0});
}

static bool compose_list(struct composer *composer, struct error *err)
{
    (void)err;
    int64_t room = (int64_t)job_result_room(composer->job);
    room = MAX(room - (int64_t)MAX_PROCESSES * STATE_BYTES, room / 4);
    return compose_request(composer, (struct process_request){.limit = room});
}

static void copy_state(json_object *to, const json_object *reply)
{
    static const struct field fields[] = {{"name", FIELD_WORD},        {"oom_killed", FIELD_BOOL},
                                          {"timed_out", FIELD_BOOL},   {"halted", FIELD_BOOL},
                                          {"label", .max = MAX_LABEL}, {0}};
    struct process_state state = process_state_read(reply);
    reply_copy(to, reply, fields);
    js_set(to, "pid", state.pid > 0 ? json_object_new_int64(state.pid) : NULL);
    js_set_bool(to, "pty", state.pty);
    js_set_bool(to, "running", state.running);
    reply_copy_exit(to, reply);
}

static void report_state(struct job_run *job, const json_object *reply, struct bytes raw)
{
    (void)raw;
    copy_state(job->outcome, reply);
    session_note_pid(job->session, process_state_read(reply).pid);
    reply_warn_of_workdir(job, reply);
    reply_report_limits(job, reply);
    int64_t dropped = process_reply_read(reply).dropped_input;
    if (dropped > 0)
        job_warn(
            job,
            "the terminal takes %d bytes in a line, and dropped %lld beyond that: send shorter "
            "lines, run \"stty -icanon\" first, or start the process without \"pty\"",
            MAX_TERMINAL_LINE, (long long)dropped);
}

static void copy_output(struct job_run *job, const json_object *message, struct bytes raw)
{
    static const struct field fields[] = {
        {"cursor", .max = 100}, {"dropped_bytes", FIELD_INTEGER}, {0}};
    struct process_reply reply = process_reply_read(message);
    bool base64 = job->exec->base64;
    reply_copy(job->outcome, message, fields);
    js_set_bool(job->outcome, "truncated", reply.truncated);
    struct bytes first = {raw.data, MIN(raw.len, (size_t)reply.stdout)};
    bool is_lossy = output_set(job->outcome, "stdout", first, base64);
    is_lossy |= output_set(job->outcome, "stderr", bytes_after(raw, first.len), base64);
    if (is_lossy)
        js_set_bool(job->outcome, "output_lossy", true);
    if (base64)
        js_set_str(job->outcome, "output_encoding", "base64");
}

static void report_start(struct job_run *job, const json_object *reply, struct bytes raw)
{
    report_state(job, reply, raw);
    if (job->exec->request.first_read)
        copy_output(job, reply, raw);
}

static void report_read(struct job_run *job, const json_object *message, struct bytes raw)
{
    struct process_reply reply = process_reply_read(message);
    report_state(job, message, raw);
    copy_output(job, message, raw);
    if (job->spec.as.process_read.wait_for_save && !reply.running && !reply.truncated &&
        !reply.halted)
        job_await_save(job);
}

static void report_list(struct job_run *job, const json_object *reply, struct bytes raw)
{
    (void)raw;
    const json_object *processes = process_reply_read(reply).processes;
    json_object *listed = js_array(job->outcome, "processes");
    for (size_t i = 0; i < MIN(js_len(processes), MAX_PROCESSES); i++)
        copy_state(js_push_object(listed), js_at(processes, i));
    if (process_reply_read(reply).truncated)
        js_set_bool(job->outcome, "truncated", true);
}

const struct job_handler process_start_handler = {.compose = compose_start, .report = report_start};
const struct job_handler process_write_handler = {.compose = compose_write, .report = report_state};
const struct job_handler process_read_handler = {.compose = compose_read, .report = report_read};
const struct job_handler process_signal_handler = {.compose = compose_signal,
                                                   .report = report_state};
const struct job_handler process_stop_handler = {.compose = compose_stop, .report = report_state};
const struct job_handler process_list_handler = {.compose = compose_list, .report = report_list};
