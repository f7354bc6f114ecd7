#include "worker/jobs/program_output.h"

#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"

void program_output_compose(struct composer *composer, int64_t output_limit, bool stream)
{
    struct job_run *job = composer->job;
    int64_t max = MIN(job->config->max_result_bytes, (int64_t)FRAME_REPLY_MAX / 3);
    composer->exec->request.limit =
        compose_limit(job, "output_limit", output_limit, DEFAULT_OUTPUT_LIMIT, max);
    composer->exec->request.stream = stream;
}

/* Takes one stream's bytes from the front of `raw`. Returns whether any were replaced. */
static bool report_output(struct job_run *job, const char *name, struct output_sizes sizes,
                          struct bytes *raw)
{
    const struct exec *exec = job->exec;
    struct bytes kept = {raw->data,
                         MIN(MIN((size_t)sizes.kept, raw->len), (size_t)exec->request.limit)};
    *raw = bytes_after(*raw, kept.len);
    int64_t total = MAX(sizes.total, (int64_t)kept.len);
    bool is_truncated = total > (int64_t)kept.len;

    AUTO_BUF struct buf ends = {0};
    if (is_truncated && !exec->base64) {
        size_t half = kept.len / 2;
        utf8_join_ends(&ends, (struct bytes){kept.data, half}, bytes_after(kept, half), kept.len);
        kept = buf_bytes(&ends);
    }
    bool is_lossy = output_set(job->outcome, name, kept, exec->base64);
    AUTO_FREE char *flag = mem_printf("%s_truncated", name);
    js_set_bool(job->outcome, flag, is_truncated);
    if (is_truncated || sizes.path) {
        AUTO_FREE char *size = mem_printf("%s_bytes", name);
        js_set_int(job->outcome, size, total);
    }
    if (sizes.path) {
        AUTO_FREE char *path = mem_printf("%s_path", name);
        js_setf(job->outcome, path, "%.200s", sizes.path);
        if (sizes.path_is_cut)
            job_warn(job,
                     "%s holds only the start of the output: it stops at 64 MiB, or sooner in "
                     "a workspace that is small or nearly full",
                     path);
    }
    return is_lossy;
}

void program_output_report(struct job_run *job, const json_object *message, struct bytes *raw)
{
    const struct exec *exec = job->exec;
    json_object *outcome = job->outcome;
    struct exec_reply reply = exec_reply_read(message);
    reply_warn_of_workdir(job, message);
    reply_report_limits(job, message);

    bool is_lossy = report_output(job, "stdout", output_sizes_read(reply.stdout), raw);
    is_lossy |= report_output(job, "stderr", output_sizes_read(reply.stderr), raw);
    if (is_lossy || exec->stream.is_lossy)
        js_set_bool(outcome, "output_lossy", true);
    if (exec->base64)
        js_set_str(outcome, "output_encoding", "base64");
    if (exec->request.stream)
        js_set_bool(outcome, "stream_truncated", exec->stream.is_truncated || reply.stream_is_cut);
}
