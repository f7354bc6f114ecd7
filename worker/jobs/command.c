/* The exec job. */
#include "lib/util/text.h"
#include "worker/jobs/answer.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/sandbox.h"

bool command_compose(struct composer *composer, struct error *err)
{
    struct work *work = composer->work;
    int64_t most = MIN(work->worker->config->max_result_bytes, (int64_t)FRAME_REPLY_MAX / 3);
    compose_timeout(composer);
    js_set_int(composer->request, "limit",
               answer_limit(work, "output_limit", DEFAULT_OUTPUT_LIMIT, most));
    js_copy_member(composer->request, work->job, "stream");
    return compose_program(composer, err);
}

/* Takes one stream's bytes from the front of `raw`. Returns whether any were replaced. */
static bool report_output(struct work *work, const char *name, struct bytes *raw)
{
    const struct exec *exec = work->exec;
    const json_object *about = js_get(exec->reply, name);
    size_t limit = (size_t)js_int(exec->request, "limit", 0);
    struct bytes kept = {raw->data, MIN(MIN((size_t)js_int(about, "kept", 0), raw->len), limit)};
    *raw = (struct bytes){raw->data + kept.len, raw->len - kept.len};
    int64_t total = MAX(js_int(about, "total", 0), (int64_t)kept.len);
    bool truncated = total > (int64_t)kept.len;

    AUTO_BUF struct buf ends = {0};
    if (truncated && !exec->base64) {
        size_t half = kept.len / 2;
        utf8_join_ends(&ends, (struct bytes){kept.data, half},
                       (struct bytes){kept.data + half, kept.len - half}, kept.len);
        kept = buf_bytes(&ends);
    }
    bool lossy = answer_set_output(work->outcome, name, kept, exec->base64);
    AUTO_FREE char *flag = mem_printf("%s_truncated", name);
    js_set_bool(work->outcome, flag, truncated);
    if (truncated || js_str(about, "path")) {
        AUTO_FREE char *size = mem_printf("%s_bytes", name);
        js_set_int(work->outcome, size, total);
    }
    if (js_str(about, "path")) {
        AUTO_FREE char *path = mem_printf("%s_path", name);
        js_setf(work->outcome, path, "%.200s", js_str(about, "path"));
        if (js_bool(about, "path_is_cut"))
            work_warn(work,
                      "%s holds only the start of the output: it stops at 64 MiB, or sooner in "
                      "a workspace that is small or nearly full",
                      path);
    }
    return lossy;
}

void command_report(struct work *work, const json_object *reply, struct bytes raw)
{
    const struct exec *exec = work->exec;
    json_object *outcome = work->outcome;
    const char *stopped = js_str(reply, "stopped");
    js_set_bool(outcome, "ok", answer_copy_end(outcome, reply) == 0);
    js_set_bool(outcome, "oom_killed", js_bool(reply, "oom_killed"));

    exec_report_workdir(work, reply);
    if (js_bool(reply, "oom_seen"))
        work_warn(work, "the kernel killed a process in the sandbox for going beyond memory_mb");
    if ((js_bool(reply, "oom_killed") || js_bool(reply, "oom_seen")) && work->used_sandbox)
        work->session->sandbox->has_starved = true;

    bool lossy = report_output(work, "stdout", &raw);
    lossy |= report_output(work, "stderr", &raw);
    if (lossy || exec->stream.lossy)
        js_set_bool(outcome, "output_lossy", true);
    if (exec->base64)
        js_set_str(outcome, "output_encoding", "base64");
    if (js_bool(work->job, "stream"))
        js_set_bool(outcome, "stream_truncated",
                    exec->stream.is_cut || js_bool(reply, "stream_is_cut"));
    if (work->earlier_runs)
        js_set_int(outcome, "attempt", work->earlier_runs + 1);

    if (text_equal(stopped, "timed_out"))
        error_set(&work->err, ERROR_TIMED_OUT,
                  "the command was still running after %g s, and was killed with all that it "
                  "started: raise \"timeout_sec\"",
                  (double)js_int(exec->request, "timeout_ms", 0) / 1000);
    else if (stopped)
        error_set(&work->err, ERROR_CANCELLED,
                  "the command was cancelled, and killed with all that it started");
}
