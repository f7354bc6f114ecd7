#include "worker/jobs/exec.h"

#include "base/clock.h"
#include "proto/base64.h"
#include "proto/text.h"
#include "worker/converge.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox.h"
#include "worker/skill/env.h"
#include "worker/transfer.h"

#define DEADLINE_SLACK_MS 15000 /* for the guest to kill a job that timed out */
#define STEADY_MS 2000          /* a channel that lasted this long has not been cut in succession */
#define MOST_CUTS 5
#define MOST_RUNS 3
#define MOST_REPAIRS 4

void exec_free(struct exec *exec)
{
    if (!exec)
        return;
    watch_free(exec->deadline);
    json_object_put(exec->request);
    json_object_put(exec->reply);
    buf_free(&exec->input);
    buf_free(&exec->output);
    buf_free(&exec->stream.pending[0]);
    buf_free(&exec->stream.pending[1]);
    free(exec);
}

/* The channel was cut, and the command may be running. Sets *rejoined if the sandbox still lives.
 */
static bool recover(struct work *work, bool *rejoined, struct error *err)
{
    struct exec *exec = work->exec;
    if (++exec->cuts > MOST_CUTS)
        work->session->sandbox->is_broken = true;
    *rejoined = sandbox_mend(work->session);
    if (*rejoined)
        return true;
    exec->cuts = 0;
    work->sandbox_state = NULL;
    if (!js_bool(work->job, "retry") || ++work->earlier_runs >= MOST_RUNS || work->cancelled)
        return error_set(
            err, ERROR_SANDBOX_LOST,
            "the sandbox died after it was given the command, which may or may not have "
            "run. Give \"retry\": true to commands that are safe to run again");

    return true;
}

bool exec_prepare(struct work *work, struct error *err)
{
    struct exec *exec = work->exec;
    AUTO_JS json_object *needs = exec ? STEAL(exec->reply) : NULL;
    bool was_cut = exec && exec->over && !needs;
    bool rejoined = false;
    if (exec)
        exec->over = false;
    if (was_cut && (!recover(work, &rejoined, err) || rejoined))
        return rejoined;

    if (needs && ++exec->repairs > MOST_REPAIRS)
        return error_set(
            err, ERROR_SANDBOX_FAILED,
            "a skill or its environment keeps being removed or changed before the "
            "command can start: stop the process that does it, or deactivate the skill");
    JS_EACH (skill, work->session->active)
        if (js_contains(js_get(needs, "missing"), skill.key))
            converge_doubt(work->session, skill.key);
    if (!exec_compose(work, err) || !converge_sandbox(work, err))
        return false;

    const char *env_of = js_str(work->exec->request, "env_of");
    int64_t began_us = clock_us();
    bool ready = !js_bool(needs, "stale_env") || !env_of || skill_env_build(work, env_of, err);
    work->staged_us += clock_us() - began_us;
    return ready && work_goes_on(work, err);
}

bool exec_set_output(const struct exec *exec, json_object *object, const char *key,
                     struct bytes data)
{
    AUTO_BUF struct buf text = {0};
    bool lossy = false;
    if (exec->base64)
        base64_encode(&text, data);
    else
        lossy = utf8_scrub(&text, data);
    js_set_bytes(object, key, buf_bytes(&text));
    return lossy;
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
    bool lossy = exec_set_output(exec, work->outcome, name, kept);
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
                      "%s holds only the start of the output: it stops at 64 MiB, or when the "
                      "workspace is full",
                      path);
    }
    return lossy;
}

static void report(struct work *work)
{
    const struct exec *exec = work->exec;
    json_object *outcome = work->outcome;
    const char *stopped = js_str(exec->reply, "stopped");
    int64_t code = stopped ? -1 : js_int(exec->reply, "exit_code", -1);
    int64_t signal = js_int(exec->reply, "signal", 0);
    js_set_bool(outcome, "ok", code == 0);
    js_set(outcome, "exit_code", code >= 0 ? json_object_new_int64(code & 255) : NULL);
    js_set(outcome, "signal", signal > 0 ? json_object_new_int64(signal & 127) : NULL);
    js_set_bool(outcome, "oom_killed", js_bool(exec->reply, "oom_killed"));

    struct bytes raw = buf_bytes(&exec->output);
    bool lossy = report_output(work, "stdout", &raw);
    lossy |= report_output(work, "stderr", &raw);
    if (lossy || exec->stream.lossy)
        js_set_bool(outcome, "output_lossy", true);
    if (exec->base64)
        js_set_str(outcome, "output_encoding", "base64");
    if (js_bool(work->job, "stream"))
        js_set_bool(outcome, "stream_truncated",
                    exec->stream.is_cut || js_bool(exec->reply, "stream_is_cut"));
    if (work->earlier_runs)
        js_set_int(outcome, "attempt", work->earlier_runs + 1);
    work->ran_us = js_int(exec->reply, "ran_us", 0);

    if (text_equal(stopped, "timed_out"))
        error_set(&work->err, ERROR_TIMED_OUT,
                  "the command was still running after %g s, and was killed with all that it "
                  "started: raise \"timeout_sec\"",
                  (double)js_int(exec->request, "timeout_ms", 0) / 1000);
    else if (stopped)
        error_set(&work->err, ERROR_CANCELLED,
                  "the command was cancelled, and killed with all that it started");
}

void exec_on_stream_idle(struct work *work)
{
    struct exec *exec = work->exec;
    if (!exec->over)
        return;
    watch_stop(exec->deadline);
    if (exec->reply && !guest_reply_is_ok(exec->reply, &work->err)) {
        session_on_ran(work->session);
    } else if (js_get(exec->reply, "stdout")) {
        report(work);
        session_on_ran(work->session);
    } else {
        session_needs_task(work->session);
    }
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    exec_stream_add(arg, type, data);
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    struct work *work = arg;
    struct exec *exec = work->exec;
    exec->over = true;
    exec->reply = reply;
    exec->stream.owed = 0;
    if (clock_ms() - exec->sent_ms > STEADY_MS)
        exec->cuts = 0;
    buf_truncate(&exec->output, 0);
    buf_add(&exec->output, raw.data, raw.len);
    exec_stream_pump(work);
}

/* The guest enforces the timeout. This is for a guest that does not. */
static void on_deadline(void *arg)
{
    struct work *work = arg;
    struct exec *exec = work->exec;
    if (exec->stream.sending || exec->stream.blocked || !exec->overdue) {
        /* It may be the worker that was held up, or that holds the guest up. */
        exec->overdue = !exec->stream.sending && !exec->stream.blocked;
        watch_after(exec->deadline, DEADLINE_SLACK_MS);
        return;
    }
    work->session->sandbox->is_broken = true;
    channel_cut(work->session->sandbox->channel, "the guest did not stop a command that timed out");
}

void exec_send(struct work *work)
{
    static const struct call_events events = {on_data, NULL, on_end};
    struct exec *exec = work->exec;
    if (!exec->deadline)
        exec->deadline = watch_timer(work->worker->daemon.loop, on_deadline, work);
    watch_after(exec->deadline, js_int(exec->request, "timeout_ms", 0));
    exec->overdue = false;
    exec->stream.blocked = false; /* a wake may have come while the task ran */
    exec->sent_ms = clock_ms();
    exec->call = (struct call){&events, work};
    if (!call_open(&exec->call, work->session->sandbox->channel, exec->request,
                   buf_bytes(&exec->input)))
        on_end(work, NULL, bytes_of(""));
    else if (work->cancelled)
        call_cancel(&exec->call);
}

void exec_cancel(struct work *work)
{
    struct exec *exec = work->exec;
    if (!work->session->dropped) {
        call_cancel(&exec->call);
        return;
    }
    /* Nobody wants the outcome, and the sandbox is about to go. */
    call_abandon(&exec->call);
    exec->over = true;
    exec_stream_pump(work);
}
