/* The exec job. */
#include <string.h>

#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"
#include "worker/jobs/program_output.h"
#include "worker/jobs/shell_context.h"

static bool compose(struct composer *composer, struct error *err)
{
    struct job_run *job = composer->job;
    const struct exec_job *spec = &job->spec.as.exec;
    struct exec *exec = composer->exec;
    compose_timeout(composer, spec->timeout_sec);
    program_output_compose(composer, spec->output_limit, spec->stream);
    exec->base64 = text_equal(spec->output_encoding, "base64");
    if (spec->context)
        shell_context_compose(composer);
    compose_input_blob(composer, spec->stdin_blob);
    return compose_program(composer, err);
}

/* Installers and compilers remove what they wrote when they fail, which leaves only their word. */
static void warn_of_earlier_full_disk(struct job_run *job, struct bytes output)
{
    static const char message[] = "No space left on device";
    if (output.len && memmem(output.data, output.len, message, strlen(message)))
        job_warn(job, "the output reports a full disk: workspace_mb limits /workspace and /tmp");
}

static void report(struct job_run *job, const json_object *message, struct bytes raw)
{
    const struct exec *exec = job->exec;
    json_object *outcome = job->outcome;
    struct exec_reply reply = exec_reply_read(message);
    js_set_bool(outcome, "ok", reply_copy_exit(outcome, message));
    js_set_bool(outcome, "oom_killed", reply.oom_killed);
    if (reply.exit_code != 0 && !reply.hit_disk)
        warn_of_earlier_full_disk(job, raw);
    program_output_report(job, message, &raw);
    if (job->spec.as.exec.context)
        shell_context_report(job, &reply);
    if (job->lost_runs)
        js_set_int(outcome, "attempt", job->lost_runs + 1);

    if (text_equal(reply.stopped, "timed_out"))
        error_set(&job->err, ERROR_TIMED_OUT,
                  "the command was still running after %g s, and was killed with all that it "
                  "started: raise \"timeout_sec\"",
                  (double)exec->request.timeout_ms / 1000);
    else if (reply.stopped)
        error_set(&job->err, ERROR_CANCELLED,
                  "the command was cancelled, and killed with all that it started");
}

static void commit(struct job_run *job, const json_object *message)
{
    struct exec_reply reply = exec_reply_read(message);
    if (job->spec.as.exec.context)
        shell_context_commit(job, &reply);
}

const struct job_handler exec_handler = {.compose = compose, .report = report, .commit = commit};
