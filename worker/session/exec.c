#include "worker/session/exec.h"

#include <stdio.h>

#include "lib/util/clock.h"
#include "proto/paths.h"
#include "worker/session/private.h"
#include "worker/skills/entry.h"
#include "worker/skills/env.h"

#define DEADLINE_SLACK_MS 15000 /* for the guest to kill a job that timed out */
#define REQUEST_TIMEOUT_MS 30000
#define STEADY_MS 2000 /* a disconnect after this long does not count as a quick one */
#define MAX_DISCONNECTS 5
#define MAX_RUNS 3
#define MAX_REPAIRS 8
#define MAX_TRANSFERS 8

void exec_free(struct exec *exec)
{
    if (!exec)
        return;
    assert(!exec->upload);
    exec_download_free(exec->download);
    watch_free(exec->deadline);
    json_object_put(exec->storage);
    json_object_put(exec->contexts);
    json_object_put(exec->reply);
    buf_free(&exec->input);
    buf_free(&exec->output);
    buf_free(&exec->stream.pending[0]);
    buf_free(&exec->stream.pending[1]);
    free(exec);
}

json_object *exec_keep(struct exec *exec, json_object *value)
{
    json_object_array_add(exec->storage, value);
    return value;
}

const char *exec_keep_text(struct exec *exec, char *text)
{
    AUTO_FREE char *owned = text;
    return owned ? js_bytes(exec_keep(exec, json_object_new_string(owned))).data : NULL;
}

bool exec_compose(struct job_run *job, const struct session_view *view, struct error *err)
{
    if (!job->exec)
        job->exec = mem_alloc(sizeof *job->exec);
    struct exec *exec = job->exec;
    buf_free(&exec->input);
    json_object_put(exec->storage);
    exec->storage = json_object_new_array();
    exec->request = (struct exec_request){
        .run = exec_keep_text(exec, mem_printf("%s-%lld", job->name, (long long)job->lost_runs)),
        /* The next ordered run stands for an acknowledgement of this one. */
        .group = job->spec.is_parallel ? NULL : "ordered",
        .transient = job_is_poll(job)};
    const json_object *needed = job_is_request(job) ? NULL : view->active;
    if (js_len(needed))
        exec->request.skills = exec_keep(exec, json_object_new_object());
    JS_EACH (skill, needed)
        js_set_str(exec->request.skills, skill.key, skill_entry_read(skill.value).doc);
    js_remove(job->outcome, "rewritten");

    /* A run that is only joined has its limits already, so any profile will do. */
    const struct profile *profile = view->profile ? view->profile : job->config->profiles;
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    struct composer composer = {.job = job,
                                .exec = exec,
                                .profile = choices_apply(&derived, profile, view->choices, NULL),
                                .active = view->active,
                                .env = view->env};
    bool is_composed = job->handler->compose(&composer, err);
    if (!is_composed)
        js_remove(job->outcome, "rewritten");
    return is_composed;
}

/* The request only joins the run, so errors, as of skills that have changed since, do not matter.
 */
static void compose_join(struct job_run *job)
{
    struct session *session = job->session;
    struct error ignored;
    if (!job->catalog && !job_is_request(job))
        job->catalog =
            catalog_get(&session->all->catalogs, session->tenant, job->catalog_revision, &ignored);
    struct session_view view = session_live_view(session);
    if (!job->exec)
        exec_compose(job, &view, &ignored);
    job->exec->request.join = true;
}

/* Where the kernel kills the whole sandbox for one process, its guest cannot report it. */
static void assume_oom_kill(struct job_run *job)
{
    job->exec->reply = exec_reply_write(&(struct exec_reply){
        .kind = exec_kind_name(EXEC_FINISHED), .exit_code = -1, .signal = 9, .oom_killed = true});
    job->exec->stream.is_truncated = true;
    job_warn(job, "the whole sandbox ran out of memory, and the command's output was lost with it");
}

bool exec_may_rejoin(const struct job_run *job)
{
    return job->exec && job->exec->disconnects <= MAX_DISCONNECTS;
}

/* Only a write can have done something that is now lost. */
static bool fail_request(const struct job_run *job, const char *why, struct error *err)
{
    bool is_write = job->spec.type->kind == JOB_process_write;
    return error_set(err, is_write ? ERROR_SANDBOX_LOST : ERROR_SANDBOX_FAILED, "%s%s", why,
                     is_write ? ", and the process may or may not have got the data" : "");
}

bool exec_recover(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    compose_join(job);
    if (!exec_may_rejoin(job) && session->sandbox)
        sandbox_set_state(session->sandbox, SANDBOX_BROKEN);
    if (lifecycle_reattach(session) && text_equal(session->sandbox->guest_id, job->sent_to)) {
        if (!job_is_request(job))
            job_use_sandbox(job);
        return true;
    }
    if (job->spec.type->kind == JOB_process_write)
        return fail_request(job, "the sandbox is gone", err);
    job->used_sandbox = false;
    job->exec->disconnects = 0;
    const struct exit_info *last_exit = session->last_exit;
    bool is_command = job->spec.type->kind == JOB_exec;
    if (last_exit && last_exit->ran_out_of_memory && is_command) {
        assume_oom_kill(job);
        return true;
    }
    bool may_repeat = job_spec_is_repeatable(&job->spec) || job_is_request(job);
    if (!may_repeat || ++job->lost_runs >= MAX_RUNS || job->context.cancelled)
        return error_set(
            err, ERROR_SANDBOX_LOST,
            "the sandbox died after it was given the job, which may or may not have run (%s)%s",
            last_exit && *last_exit->why ? last_exit->why : "its guest is gone",
            is_command ? ". Give \"retry\": true to commands that are safe to run again" : "");
    *job->sent_to = '\0';
    return true;
}

/* If the optional requirements fail, the command runs in the environment as it is, since it may
 * not need them. The next command tries the build again. */
static bool build_env(struct job_run *job, struct error *err)
{
    struct exec *exec = job->exec;
    const char *skill = exec->request.env_of;
    int64_t began_us = clock_us();
    bool is_built = skill_env_build(&job->context, job->session->sandbox, skill, exec->profile_env,
                                    job->outcome, &exec->request.skip_env_check, err);
    job->staged_us += clock_us() - began_us;
    if (exec->request.skip_env_check)
        exec->request.venv = exec_keep_text(exec, path_join(WORKSPACE "/" SKILL_ENVS_DIR, skill));
    return is_built;
}

bool exec_prepare(struct job_run *job, struct error *err)
{
    struct session *session = job->session;
    AUTO_JS json_object *reply = job->exec ? STEAL(job->exec->reply) : NULL;
    struct exec_reply needs = exec_reply_read(reply);
    if (job->exec && ++job->exec->repairs > MAX_REPAIRS)
        return error_set(
            err, ERROR_SANDBOX_FAILED,
            "a skill or its environment keeps being removed or changed before the "
            "command can start: stop the process that does it, or deactivate the skill");
    JS_EACH (skill, session->skills.active)
        if (js_contains(needs.missing, skill.key))
            session_invalidate_skill(session, skill.key);
    struct session_view view = session_live_view(session);
    if (!exec_compose(job, &view, err) || !session_prepare_sandbox(session, err))
        return false;
    if (needs.stale_env && job->exec->request.env_of && !build_env(job, err))
        return false;
    return context_may_continue(&job->context, err);
}

bool exec_prepare_request(struct job_run *job, struct error *err)
{
    if (job->exec)
        js_cleanup(&job->exec->reply);
    struct session_view view = session_live_view(job->session);
    if (!exec_compose(job, &view, err))
        return false;
    if (lifecycle_reattach(job->session))
        return context_may_continue(&job->context, err);
    if (job->spec.type->kind != JOB_process_list)
        return error_set(err, ERROR_NOT_FOUND,
                         "the session has no sandbox, and so no process: start it");
    job->exec->reply = exec_reply_write(&(struct exec_reply){.kind = exec_kind_name(EXEC_PROCESS)});
    return true;
}

void exec_on_drained(struct job_run *job)
{
    struct exec *exec = job->exec;
    enum exec_kind kind = exec_kind_of(exec->reply);
    watch_stop(exec->deadline);
    if (job->err.code || !guest_reply_is_ok(exec->reply, &job->err)) {
        session_finish_job(job);
    } else if (kind == EXEC_FINISHED || kind == EXEC_PROCESS) {
        job->ran_us = exec_reply_read(exec->reply).ran_us;
        job->handler->report(job, exec->reply, buf_bytes(&exec->output));
        exec->is_reported = true;
        if (exec->stores_output)
            exec_download_finish(job);
        else
            session_finish_job(job);
    } else if (kind == EXEC_FORGOTTEN) {
        error_set(
            &job->err, ERROR_SANDBOX_LOST,
            "the job has run, but the sandbox had to drop its result before a worker fetched it");
        session_finish_job(job);
    } else if (job_is_request(job) &&
               (exec->disconnects > MAX_DISCONNECTS || exec->repairs > MAX_REPAIRS)) {
        fail_request(job, "the connection to the sandbox keeps dropping", &job->err);
        session_finish_job(job);
    } else if (exec->reply && exec->transfers >= MAX_TRANSFERS) {
        error_set(&job->err, ERROR_SANDBOX_FAILED,
                  "the connection to the sandbox keeps dropping before the blob has passed");
        session_finish_job(job);
    } else {
        if (exec->reply) /* the guest has not started it, and says what it needs first */
            *job->sent_to = '\0';
        if (exec->reply && job_is_request(job)) {
            exec->repairs++;
            js_cleanup(&exec->reply);
        }
        session_requeue_job(job);
    }
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    struct job_run *job = arg;
    if (job->exec->download)
        exec_download_add(job, type, data);
    else
        exec_stream_add(job, type, data);
}

static void on_credit(void *arg)
{
    struct job_run *job = arg;
    if (job->exec->upload)
        exec_upload_pump(job);
}

void exec_pump(struct job_run *job)
{
    if (job->exec->upload)
        exec_upload_pump(job);
    else if (job->exec->download)
        exec_download_pump(job);
    else
        exec_stream_pump(job);
}

void exec_abort(struct job_run *job, const struct error *err)
{
    job->err = *err;
    call_abandon(&job->exec->call);
    job->exec->sandbox = NULL;
    exec_pump(job);
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    struct job_run *job = arg;
    struct exec *exec = job->exec;
    struct exit_status status = exit_status_read(reply);
    if ((status.oom_killed || status.oom_seen) && !job_is_request(job) && !exec->request.file)
        exec->sandbox->had_oom_kill = true;
    exec->sandbox = NULL;
    exec->reply = reply;
    exec->stream.unacknowledged = 0;
    if (clock_ms() - exec->sent_ms > STEADY_MS && clock_ms() < exec->due_ms)
        exec->disconnects = 0;
    exec->disconnects += !reply;
    buf_truncate(&exec->output, 0);
    buf_add(&exec->output, raw.data, raw.len);
    exec_pump(job);
}

/* The guest enforces the timeout. This is for a guest that does not. */
static void on_deadline(void *arg)
{
    struct job_run *job = arg;
    struct exec *exec = job->exec;
    if (job_is_request(job)) {
        call_abandon(&exec->call);
        fail_request(job, "the sandbox's guest does not answer", &job->err);
        session_finish_job(job);
        return;
    }
    if (exec->upload && !exec_upload_is_reading(exec->upload)) {
        struct error err;
        error_set(&err, ERROR_SANDBOX_FAILED,
                  "the sandbox took the blob too slowly, for longer than stall_sec");
        exec_abort(job, &err);
        return;
    }
    bool is_held_up = exec->stream.state != STREAM_READY || !exec->sandbox || exec->upload ||
                      (exec->download && exec_download_is_writing(exec->download));
    if (is_held_up || !exec->is_overdue) {
        /* It may be the worker that was paused, or whose backpressure holds the guest up. */
        exec->is_overdue = !is_held_up;
        watch_after(exec->deadline, DEADLINE_SLACK_MS);
        return;
    }
    sandbox_set_state(exec->sandbox, SANDBOX_BROKEN);
    channel_disconnect(exec->sandbox->channel, "the guest did not stop a command that timed out");
}

static void set_deadline(struct job_run *job)
{
    struct exec *exec = job->exec;
    int64_t wait_ms = exec->request.process ? 0 : exec->request.timeout_ms;
    if (job_is_request(job))
        wait_ms = process_request_read(exec->request.process_request).wait_ms + REQUEST_TIMEOUT_MS;
    watch_after(exec->deadline, wait_ms);
    exec->is_overdue = false;
    if (!exec->due_ms || !exec->request.join)
        exec->due_ms = clock_ms() + wait_ms + DEADLINE_SLACK_MS;
}

void exec_on_input_sent(struct job_run *job)
{
    set_deadline(job);
}

static void start_transfer(struct job_run *job)
{
    struct exec *exec = job->exec;
    exec->transfers++;
    if (exec->input_blob)
        exec_upload_start(job);
    else
        exec_download_start(job);
}

void exec_send(struct job_run *job, struct sandbox *sandbox)
{
    static const struct call_events events = {
        .on_data = on_data, .on_credit = on_credit, .on_end = on_end};
    ASSERT_ON_LOOP();
    struct exec *exec = job->exec;
    exec_download_free(STEAL(exec->download));
    if (!exec->deadline)
        exec->deadline = watch_timer(job->context.services->loop, on_deadline, job);
    exec->stream.state = STREAM_READY; /* Redis may have made room while the task ran */
    if (exec->reply) {                 /* the task knows how it ended */
        exec_stream_pump(job);
        return;
    }
    /* A run that was never sent can go to whichever guest comes next. */
    if (sandbox_is_connected(sandbox) && !job_is_poll(job))
        snprintf(job->sent_to, sizeof job->sent_to, "%s", sandbox->guest_id);
    set_deadline(job);
    exec->sent_ms = clock_ms();
    exec->call = (struct call){&events, job};
    exec->sandbox = sandbox;
    AUTO_JS json_object *request = GUEST_REQUEST_FROM(exec, &exec->request);
    struct bytes input = exec->request.join ? bytes_of("") : buf_bytes(&exec->input);
    if (!call_open(&exec->call, sandbox->channel, request, input)) {
        on_end(job, NULL, bytes_of(""));
        return;
    }
    if (!exec->request.join && (exec->input_blob || exec->stores_output))
        start_transfer(job);
    if (job->context.cancelled)
        exec_interrupt(job);
}

/* A write to a process, or a stop, may have acted already, and ends soon anyway. */
void exec_interrupt(struct job_run *job)
{
    if (!job_is_request(job)) {
        call_cancel(&job->exec->call);
    } else if (job_is_poll(job)) {
        call_abandon(&job->exec->call);
        watch_stop(job->exec->deadline);
        session_requeue_job(job);
    }
}

void exec_acknowledge(const struct job_run *job, const struct sandbox *sandbox)
{
    if (job->exec && job->spec.is_parallel && sandbox_is_connected(sandbox) &&
        text_equal(job->sent_to, sandbox->guest_id))
        channel_acknowledge(sandbox->channel, job->exec->request.run);
}
