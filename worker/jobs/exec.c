#include "worker/jobs/exec.h"

#include <stdio.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/job.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/transfer.h"
#include "worker/session/lifecycle.h"
#include "worker/session/reconcile.h"
#include "worker/skills/env.h"

#define DEADLINE_SLACK_MS 15000 /* for the guest to kill a job that timed out */
#define STEADY_MS 2000          /* a channel that lasted this long has not been cut in succession */
#define MAX_CUTS 5
#define MAX_RUNS 3
#define MAX_REPAIRS 8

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

/* Where the kernel kills the whole sandbox for one process, its guest cannot tell of it. */
static void end_for_memory(struct work *work)
{
    work->exec->reply = js_parse(bytes_of("{\"signal\":9,\"oom_killed\":true,\"stdout\":{}}"));
    work->exec->stream.is_cut = true;
    work_warn(work,
              "the whole sandbox ran out of memory, and the command's output was lost with it");
}

bool exec_recover(struct work *work, bool *is_decided, struct error *err)
{
    struct session *session = work->session;
    if (!*work->sent_to)
        return true;
    exec_compose_join(work);
    struct exec *exec = work->exec;
    exec->over = false;
    if (++exec->cuts > MAX_CUTS && session->sandbox)
        session->sandbox->is_broken = true;
    *is_decided = true;
    if (upkeep_mend(work) && text_equal(session->sandbox->life, work->sent_to)) {
        work_use_sandbox(work);
        return true;
    }
    work->used_sandbox = false;
    exec->cuts = 0;
    if (session->fate && session->fate->ran_out_of_memory && work->type->is_command) {
        end_for_memory(work);
        return true;
    }

    *is_decided = false;
    if (!job_is_repeatable(work->job) || ++work->earlier_runs >= MAX_RUNS || work->cancelled)
        return error_set(
            err, ERROR_SANDBOX_LOST,
            "the sandbox died after it was given the job, which may or may not have run (%s)%s",
            session->fate && *session->fate->why ? session->fate->why : "its guest is gone",
            work->type->is_command ? ". Give \"retry\": true to commands that are safe to run again"
                                   : "");
    *work->sent_to = '\0';
    return true;
}

bool exec_prepare(struct work *work, struct error *err)
{
    struct exec *exec = work->exec;
    AUTO_JS json_object *needs = exec ? STEAL(exec->reply) : NULL;
    if (exec)
        exec->over = false;
    if (exec && ++exec->repairs > MAX_REPAIRS)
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
    return ready && work_may_continue(work, err);
}

void exec_on_stream_idle(struct work *work)
{
    struct exec *exec = work->exec;
    if (!exec->over)
        return;
    watch_stop(exec->deadline);
    if (exec->reply && !guest_reply_is_ok(exec->reply, &work->err)) {
        session_on_ran(work->session);
    } else if (js_get(exec->reply, "stdout") || js_get(exec->reply, "running")) {
        work->ran_us = js_int(exec->reply, "ran_us", 0);
        work->type->report(work, exec->reply, buf_bytes(&exec->output));
        session_on_ran(work->session);
    } else {
        if (exec->reply) /* the guest has not started it, and says what it needs first */
            *work->sent_to = '\0';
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
    if (clock_ms() - exec->sent_ms > STEADY_MS && clock_ms() < exec->due_ms)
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
    if (exec->reply) { /* exec_recover knows how it ended */
        exec->over = true;
        exec_stream_pump(work);
        return;
    }
    /* One that was never sent can go to whichever guest comes next. */
    if (sandbox_is_up(work->session->sandbox))
        snprintf(work->sent_to, sizeof work->sent_to, "%s", work->session->sandbox->life);
    int64_t wait_ms = js_str(exec->request, "process") ? 0 : js_int(exec->request, "timeout_ms", 0);
    watch_after(exec->deadline, wait_ms);
    exec->overdue = false;
    exec->stream.blocked = false; /* a wake may have come while the task ran */
    exec->sent_ms = clock_ms();
    if (!exec->due_ms || !js_bool(exec->request, "join"))
        exec->due_ms = exec->sent_ms + wait_ms + DEADLINE_SLACK_MS;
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
    /* The command runs on for the session's next owner, so it is not told. */
    if (exec->call.channel)
        channel_cut(exec->call.channel, "the session has moved");
    else
        exec_stream_pump(work);
}
