#include "worker/jobs/process.h"

#include <math.h>

#include "lib/util/text.h"
#include "worker/jobs/answer.h"
#include "worker/jobs/exec.h"
#include "worker/sandbox/transfer.h"

#define MAX_WAIT_SEC 300

static void copy_terminal(json_object *request, const json_object *job)
{
    js_copy_member(request, job, "pty");
    js_copy_member(request, job, "rows");
    js_copy_member(request, job, "columns");
}

bool process_compose(struct composer *composer, struct error *err)
{
    const json_object *job = composer->work->job;
    js_set_str(composer->request, "process", js_str(job, "name"));
    copy_terminal(composer->request, job);
    if (js_get(job, "timeout_sec"))
        compose_timeout(composer);
    return compose_program(composer, err);
}

static bool wants_base64(const struct work *work)
{
    return text_equal(js_str(work->job, "output_encoding"), "base64");
}

/* A result that had to be cut would lose output that the cursor has passed. */
static void add_reading(struct work *work, json_object *request)
{
    double wait = js_number(work->job, "wait_sec", 0);
    if (wait > MAX_WAIT_SEC)
        work_warn(work, "wait_sec was lowered to %d", MAX_WAIT_SEC);
    int64_t most = answer_room(work, wants_base64(work)) / 2;
    int64_t least = wants_base64(work) ? 1 : 4; /* a character */
    js_set_int(request, "wait_ms", (int64_t)ceil(MIN(wait, MAX_WAIT_SEC) * 1000));
    js_set_int(request, "limit",
               MAX(answer_limit(work, "output_limit", DEFAULT_OUTPUT_LIMIT, most), least));
    js_set_bool(request, "raw", wants_base64(work));
    js_copy_member(request, work->job, "cursor");
}

json_object *process_plea(struct work *work, struct buf *data, struct error *err)
{
    AUTO_JS json_object *request = request_new("process");
    js_set_str(request, "action", js_str(work->job, "op"));
    js_copy_member(request, work->job, "name");
    js_copy_member(request, work->job, "eof");
    copy_terminal(request, work->job);
    /* Unlike the work's name, this is the same after Redis has lost its data. */
    js_setf(request, "run", "%s-%.16s", js_str(work->claim, "first"),
            js_str(work->claim, "fingerprint"));
    if (text_equal(js_str(work->job, "op"), "read"))
        add_reading(work, request);
    return job_add_data(data, work->job, "data", err) ? STEAL(request) : NULL;
}

static void copy_state(json_object *to, const json_object *answer)
{
    static const struct field fields[] = {{"name", FIELD_WORD},
                                          {"pty", FIELD_BOOL},
                                          {"oom_killed", FIELD_BOOL},
                                          {"timed_out", FIELD_BOOL},
                                          {0}};
    answer_copy(to, answer, fields);
    js_set_bool(to, "running", js_bool(answer, "running"));
    answer_copy_end(to, answer);
}

static void copy_output(struct work *work, const json_object *reply, struct bytes raw)
{
    static const struct field fields[] = {
        {"cursor", .max = 100}, {"dropped_bytes", FIELD_INTEGER}, {"truncated", FIELD_BOOL}, {0}};
    answer_copy(work->outcome, reply, fields);
    struct bytes first = {raw.data, MIN(raw.len, (size_t)js_int(reply, "stdout", 0))};
    bool lossy = answer_set_output(work->outcome, "stdout", first, wants_base64(work));
    if (answer_set_output(work->outcome, "stderr", bytes_after(raw, first.len),
                          wants_base64(work)) ||
        lossy)
        js_set_bool(work->outcome, "output_lossy", true);
    if (wants_base64(work))
        js_set_str(work->outcome, "output_encoding", "base64");
}

void process_report(struct work *work, const json_object *reply, struct bytes raw)
{
    const char *op = js_str(work->job, "op");
    const json_object *all = js_get(reply, "processes");
    if (text_equal(op, "list")) {
        json_object *listed = js_array(work->outcome, "processes");
        for (size_t i = 0; i < MIN(js_len(all), MAX_PROCESSES); i++)
            copy_state(js_push_object(listed), js_at(all, i));
        return;
    }
    copy_state(work->outcome, reply);
    exec_report_workdir(work, reply);
    if (text_equal(op, "read"))
        copy_output(work, reply, raw);
}
