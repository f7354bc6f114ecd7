/* The process jobs that bypass their session's queue. They run on the loop, several at once, beside
 * whatever else the session does. Redis hands them out again whenever it is in doubt, and the guest
 * sees to it that none acts twice.
 *
 * They wait while there is no channel. If the session is given up without a sandbox, Redis answers
 * them. */
#include "lib/util/clock.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

#define TIMEOUT_MS 30000
#define MAX_SENDS 8

static bool is_write(const struct job_run *job)
{
    return job->spec.type->kind == JOB_process_write;
}

static void fail(struct job_run *job, const char *why)
{
    call_abandon(&job->exec->call);
    error_set(&job->err, is_write(job) ? ERROR_SANDBOX_LOST : ERROR_SANDBOX_FAILED, "%s%s", why,
              is_write(job) ? ", and the process may or may not have got the data" : "");
    watch_stop(job->exec->deadline);
    session_wake(job->session);
    session_finish_job(job);
}

static void on_deadline(void *job)
{
    fail(job, "the sandbox's guest does not answer");
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    (void)arg, (void)type, (void)data;
}

static void on_end(void *arg, json_object *answer, struct bytes raw)
{
    AUTO_JS json_object *reply = answer;
    struct job_run *job = arg;
    watch_stop(job->exec->deadline);
    session_wake(job->session);
    if (!reply) {
        session_requeue_job(job);
        return;
    }
    if (guest_reply_is_ok(reply, &job->err))
        job->handler->report(job, reply, raw);
    if (job->err.code == ERROR_NOT_FOUND && is_write(job) &&
        (job->was_interrupted || job->exec->disconnects > 1))
        fail(job, "the sandbox was replaced");
    else
        session_finish_job(job);
}

static void send_request(struct job_run *job, struct channel *channel)
{
    static const struct call_events events = {.on_data = on_data, .on_end = on_end};
    struct exec *exec = job->exec;
    if (++exec->disconnects > MAX_SENDS) {
        fail(job, "the connection to the sandbox keeps dropping");
        return;
    }
    job_set_state(job, JOB_RUNNING);
    exec->call = (struct call){&events, job};
    AUTO_JS json_object *request = GUEST_REQUEST_FROM(process, &exec->process_request);
    if (call_open(&exec->call, channel, request, buf_bytes(&exec->input)))
        watch_after(exec->deadline, exec->process_request.wait_ms + TIMEOUT_MS);
    else
        session_requeue_job(job);
}

/* Nothing overtakes a write, which keeps the order and bounds what the channel must buffer. */
void process_requests_send(struct session *session)
{
    struct sandbox *sandbox = session_view(session).sandbox;
    struct job_run *job;
    TAILQ_FOREACH (job, &session->jobs, link) {
        if (job->seq || job->state == JOB_FINISHING || !sandbox_is_connected(sandbox))
            continue;
        if (job->state == JOB_WAITING)
            send_request(job, sandbox->channel);
        if (is_write(job) && job->state != JOB_FINISHING)
            return;
    }
}

void process_request_begin(struct job_run *job)
{
    job->began_us = clock_us();
    exec_compose(job, &(struct session_view){0}, &job->err);
    /* Unlike the job's name, this is the same after Redis has lost its data. */
    job->exec->process_request.run =
        exec_keep_text(job->exec, mem_printf("%s-%.16s", job->first, job->fingerprint));
    job->exec->deadline = watch_timer(job->context.services->loop, on_deadline, job);
}

/* A write or a stop may have acted already. */
void process_request_cancel(struct job_run *job)
{
    if (!job_spec_is_repeatable(&job->spec))
        return;
    call_abandon(&job->exec->call);
    watch_stop(job->exec->deadline);
    error_set(&job->err, ERROR_CANCELLED, "the job was cancelled");
}
