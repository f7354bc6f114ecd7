/* The file job. The guest runs it like a command, whose output is the answer. */
#include "lib/util/path.h"
#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"

#define PAGE_BYTES (50 * KIB)
#define DEFAULT_LINES 2000
#define MAX_LINES 10000

/* Completes `file`, which has the job's own fields, and puts it in the request. */
static bool compose_file(struct composer *composer, struct file_request file, double timeout_sec,
                         struct error *err)
{
    struct job_run *job = composer->job;
    struct exec *exec = composer->exec;
    exec->request.limit = (int64_t)FRAME_REPLY_MAX - MIB;
    exec->request.user = js_str(job->body, "user");
    compose_timeout(composer, timeout_sec);

    AUTO_REWRITER struct rewriter rewriter = rewriter_new(composer);
    if (!(file.path = rewrite_path(&rewriter, WORKSPACE, file.path, err)))
        return false;
    js_set_str(job->outcome, "path", file.path);
    /* A glob may start with an alias too. */
    if (job->spec.type->kind == JOB_file_glob &&
        !(file.pattern = rewrite_word(&rewriter, file.pattern, err)))
        return false;

    int64_t max = file.raw ? compose_room(job, true) : MIN(PAGE_BYTES, compose_room(job, false));
    int64_t min = file.raw ? 1 : 4; /* a character */
    file.op = job->spec.type->op;
    file.room = compose_limit(job, "max_bytes", file.room ? file.room : -1, PAGE_BYTES, max);
    file.room = MAX(file.room, min);
    file.limit =
        compose_limit(job, "limit", file.limit ? file.limit : -1, DEFAULT_LINES, MAX_LINES);
    exec->request.file = exec_keep(exec, file_request_write(&file));
    return true;
}

static bool compose_read(struct composer *composer, struct error *err)
{
    const struct file_read_job *spec = &composer->job->spec.as.file_read;
    bool base64 = composer->exec->base64 = text_equal(spec->encoding, "base64");
    if (base64 && (spec->offset || spec->limit))
        return error_set(err, ERROR_INVALID_JOB,
                         "\"offset\" and \"limit\" count lines of text: with base64, give "
                         "\"byte_offset\" and \"max_bytes\"");
    struct file_request file = {.path = spec->path,
                                .room = spec->max_bytes,
                                .limit = spec->limit,
                                .offset = spec->offset,
                                .byte_offset = spec->byte_offset,
                                .raw = base64};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_write(struct composer *composer, struct error *err)
{
    const struct file_write_job *spec = &composer->job->spec.as.file_write;
    if (text_ends(spec->path, "/"))
        return error_set(err, ERROR_INVALID_PATH,
                         "%.1000s ends in a slash, so it names a directory: add the file's name",
                         spec->path);
    struct file_request file = {.path = spec->path,
                                .raw = text_equal(spec->encoding, "base64"),
                                .append = text_equal(spec->mode, "append")};
    return compose_file(composer, file, spec->timeout_sec, err) &&
           compose_input(composer, "content", spec->content, spec->encoding, err);
}

static bool compose_edit(struct composer *composer, struct error *err)
{
    const struct file_edit_job *spec = &composer->job->spec.as.file_edit;
    struct file_request file = {
        .path = spec->path, .old = spec->old, .new = spec->new, .all = spec->all};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_glob(struct composer *composer, struct error *err)
{
    const struct file_glob_job *spec = &composer->job->spec.as.file_glob;
    struct file_request file = {
        .path = spec->path, .pattern = spec->pattern, .offset = spec->offset};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_grep(struct composer *composer, struct error *err)
{
    const struct file_grep_job *spec = &composer->job->spec.as.file_grep;
    struct file_request file = {.path = spec->path,
                                .pattern = spec->pattern,
                                .offset = spec->offset,
                                .include = spec->include};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static void copy_answer(struct job_run *job, const json_object *message)
{
    static const struct field glob_matches[] = {{"matches", FIELD_TEXTS}, {0}};
    struct file_answer answer = file_answer_read(message);
    AUTO_JS json_object *checked = json_object_new_object();
    reply_copy(checked, message, file_answer_fields());
    reply_copy(checked, message, glob_matches);
    JS_EACH (member, checked)
        if (!text_equal(member.key, "warnings"))
            js_set(job->outcome, member.key, json_object_get(member.value));
    if (job->spec.type->kind == JOB_file_write)
        js_set_bool(job->outcome, "created", answer.created);
    if (job->spec.type->flags & JOB_READ_ONLY)
        js_set_bool(job->outcome, "truncated", answer.truncated_by);
    for (size_t i = 0; i < js_len(answer.warnings); i++)
        job_warn(job, "%.1500s", js_str_at(answer.warnings, i));
}

static void report_no_answer(struct job_run *job, const struct exec_reply *reply)
{
    if (text_equal(reply->stopped, "timed_out"))
        error_set(&job->err, ERROR_TIMED_OUT, "it was not done after %g s: raise \"timeout_sec\"",
                  (double)job->exec->request.timeout_ms / 1000);
    else if (reply->stopped)
        error_set(&job->err, ERROR_CANCELLED, "the job was cancelled");
    else
        error_set(&job->err,
                  job_spec_is_repeatable(&job->spec) ? ERROR_SANDBOX_FAILED : ERROR_SANDBOX_LOST,
                  "the helper that does file jobs was killed %s",
                  reply->oom_killed ? "as the sandbox ran out of memory"
                                    : "by a process in the sandbox");
}

static void report(struct job_run *job, const json_object *message, struct bytes raw)
{
    struct exec_reply reply = exec_reply_read(message);
    struct bytes warning = bytes_after(raw, (size_t)output_sizes_read(reply.stdout).kept);
    raw.len -= warning.len;
    if (warning.len)
        job_warn(job, "%.*s", (int)MIN(warning.len - 1, 1500), warning.data);
    struct bytes content;
    AUTO_JS json_object *answer = reply.exit_code == 0 && !reply.stopped
                                      ? frame_message(&(struct frame){.payload = raw}, &content)
                                      : NULL;
    if (!answer)
        report_no_answer(job, &reply);
    if (!answer || !guest_reply_is_ok(answer, &job->err))
        return;
    copy_answer(job, answer);
    if (job->spec.type->kind != JOB_file_read || file_answer_read(answer).entries)
        return;
    output_set(job->outcome, "content", content, job->exec->base64);
    js_set_str(job->outcome, "encoding", job->exec->base64 ? "base64" : "text");
}

const struct job_handler file_read_handler = {.compose = compose_read, .report = report};
const struct job_handler file_write_handler = {.compose = compose_write, .report = report};
const struct job_handler file_edit_handler = {.compose = compose_edit, .report = report};
const struct job_handler file_glob_handler = {.compose = compose_glob, .report = report};
const struct job_handler file_grep_handler = {.compose = compose_grep, .report = report};
