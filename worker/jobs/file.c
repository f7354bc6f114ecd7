/* The file job. The guest runs it like a command, whose output is the answer. */
#include <linux/limits.h>
#include <string.h>

#include "lib/util/path.h"
#include "worker/jobs/compose.h"
#include "worker/jobs/guest_reply.h"

#define PAGE_BYTES (50 * KIB)
#define DEFAULT_LINES 2000
#define MAX_LINES 10000
#define BLOB_ANSWER_BYTES (16 * KIB)
#define WATCH_SLACK_SEC 30 /* of the default timeout, beyond the wait */

/* Only the guest knows the user's home, so a path from there stays relative. */
static bool resolve(struct rewriter *rewriter, const char *field, const char **path,
                    struct error *err)
{
    struct job_run *job = rewriter->composer->job;
    bool is_from_home = text_equal(js_str(job->body, "relative_to"), "home");
    const char *given = *path ? *path : ".";
    *path = is_from_home ? rewrite_word(rewriter, given, err)
                         : rewrite_path(rewriter, WORKSPACE, *path, err);
    if (!*path)
        return false;
    if (is_from_home) {
        const char *below = path_below(*path, "~");
        *path = exec_keep_text(rewriter->composer->exec,
                               **path == '/' ? path_resolve("/", *path)
                                             : path_join(".", below ? below : *path));
    }
    if (**path == '/')
        js_set_str(job->outcome, field, *path);
    return true;
}

static bool rewrite_paths(struct composer *composer, struct file_request *file, struct error *err)
{
    struct job_run *job = composer->job;
    AUTO_REWRITER struct rewriter rewriter = rewriter_new(composer);
    if (!resolve(&rewriter, "path", &file->path, err) ||
        (file->to && !resolve(&rewriter, "to", &file->to, err)))
        return false;
    /* A glob may start with an alias too. */
    if (job->spec.type->kind == JOB_file_glob)
        return (file->pattern = rewrite_word(&rewriter, file->pattern, err));
    return true;
}

static void set_page_size(struct job_run *job, struct file_request *file)
{
    int64_t max = file->raw ? compose_room(job, true) : MIN(PAGE_BYTES, compose_room(job, false));
    int64_t min = file->raw ? 1 : 4; /* a character */
    file->room = compose_limit(job, "max_bytes", file->room ? file->room : -1, PAGE_BYTES, max);
    file->room = MAX(file->room, min);
    file->limit =
        compose_limit(job, "limit", file->limit ? file->limit : -1, DEFAULT_LINES, MAX_LINES);
}

static bool read_permissions(const char *text, int64_t *permissions, struct error *err)
{
    *permissions = text ? strtol(text, NULL, 8) : -1;
    return !text || (!text[strspn(text, "01234567")] && *permissions <= 07777) ||
           error_set(err, ERROR_INVALID_JOB,
                     "field \"permissions\" must be in octal, such as \"644\" or \"755\"");
}

/* Completes `file`, which has the job's own fields, and puts it in the request. */
static bool compose_file(struct composer *composer, struct file_request file, double timeout_sec,
                         struct error *err)
{
    struct job_run *job = composer->job;
    struct exec *exec = composer->exec;
    exec->request.user = js_str(job->body, "user");
    bool has_blob = file.as_blob || exec->input_blob;
    exec->request.limit = file.as_blob ? BLOB_ANSWER_BYTES : (int64_t)FRAME_REPLY_MAX - MIB;
    compose_timeout(composer, has_blob && timeout_sec <= 0 ? composer->profile->max_timeout_sec
                                                           : timeout_sec);
    if (!rewrite_paths(composer, &file, err) ||
        !read_permissions(js_str(job->body, "permissions"), &file.permissions, err))
        return false;
    if (!file.as_blob)
        set_page_size(job, &file);
    if (job->spec.type->kind == JOB_file_list ||
        (job->spec.type->kind == JOB_file_watch && file.details))
        file.room = 2 * compose_room(job, false); /* the guest counts their escapes */
    file.privileged = js_bool(job->body, "privileged");
    file.op = job->spec.type->op;
    /* A wait ends with an answer, before the timeout can end it without one. */
    file.wait_ms = MIN(file.wait_ms, MAX(exec->request.timeout_ms - 1000, 0));
    exec->request.file = exec_keep(exec, file_request_write(&file));
    return true;
}

static bool compose_read(struct composer *composer, struct error *err)
{
    const struct file_read_job *spec = &composer->job->spec.as.file_read;
    bool base64 = composer->exec->base64 = text_equal(spec->encoding, "base64");
    if ((base64 || spec->as_blob) && (spec->offset || spec->limit))
        return error_set(err, ERROR_INVALID_JOB,
                         "\"offset\" and \"limit\" count lines of text: with %s, give "
                         "\"byte_offset\" and \"max_bytes\"",
                         base64 ? "base64" : "\"as_blob\"");
    struct file_request file = {.path = spec->path,
                                .room = spec->max_bytes,
                                .limit = spec->limit,
                                .offset = spec->offset,
                                .byte_offset = spec->byte_offset,
                                .raw = base64,
                                .as_blob = spec->as_blob,
                                .details = spec->details};
    if (spec->as_blob) {
        file.limit = composer->job->config->attachment_max_bytes;
        compose_output_blob(composer);
    }
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_write(struct composer *composer, struct error *err)
{
    const struct file_write_job *spec = &composer->job->spec.as.file_write;
    if (text_ends(spec->path, "/"))
        return error_set(err, ERROR_INVALID_PATH,
                         "%.1000s ends in a slash, so it names a directory: add the file's name",
                         spec->path);
    JS_EACH (xattr, spec->xattrs)
        if (!text_starts(xattr.key, "user.") || text_equal(xattr.key, "user.") ||
            strlen(xattr.key) > XATTR_NAME_MAX)
            return error_set(
                err, ERROR_INVALID_JOB,
                "field \"xattrs\": the name \"%.300s\" must be \"user.\" and 1 to 250 more bytes",
                xattr.key);
    struct file_request file = {.path = spec->path,
                                .xattrs = spec->xattrs,
                                .raw = spec->blob || text_equal(spec->encoding, "base64"),
                                .append = text_equal(spec->mode, "append")};
    compose_input_blob(composer, spec->blob);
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

static bool compose_stat(struct composer *composer, struct error *err)
{
    const struct file_stat_job *spec = &composer->job->spec.as.file_stat;
    struct file_request file = {.path = spec->path, .follow = spec->follow};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_list(struct composer *composer, struct error *err)
{
    const struct file_list_job *spec = &composer->job->spec.as.file_list;
    struct file_request file = {
        .path = spec->path, .depth = spec->depth, .cursor = spec->cursor, .limit = spec->limit};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_mkdir(struct composer *composer, struct error *err)
{
    const struct file_mkdir_job *spec = &composer->job->spec.as.file_mkdir;
    struct file_request file = {.path = spec->path};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_move(struct composer *composer, struct error *err)
{
    const struct file_move_job *spec = &composer->job->spec.as.file_move;
    if (text_ends(spec->to, "/"))
        return error_set(err, ERROR_INVALID_PATH,
                         "\"to\" ends in a slash, but it is the new path itself: add the name");
    struct file_request file = {.path = spec->path, .to = spec->to, .replace = spec->replace};
    return compose_file(composer, file, spec->timeout_sec, err);
}

static bool compose_remove(struct composer *composer, struct error *err)
{
    const struct file_remove_job *spec = &composer->job->spec.as.file_remove;
    struct file_request file = {.path = spec->path, .recursive = spec->recursive};
    return compose_file(composer, file, spec->timeout_sec, err);
}

/* A cursor is WATCHER-POSITION. */
static bool read_cursor(struct exec *exec, const char *cursor, struct file_request *file,
                        struct error *err)
{
    size_t id_len = strspn(cursor, "0123456789abcdef");
    const char *position = cursor + id_len + (cursor[id_len] == '-');
    size_t digits = strspn(position, "0123456789");
    if (!id_len || !digits || digits > 15 || position[digits])
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"cursor\" must be that of an earlier watch's result");
    file->watcher = exec_keep_text(exec, mem_strndup(cursor, id_len));
    file->position = strtoll(position, NULL, 10);
    return true;
}

static bool compose_watch(struct composer *composer, struct error *err)
{
    const struct file_watch_job *spec = &composer->job->spec.as.file_watch;
    double max_sec = composer->profile->max_timeout_sec;
    struct file_request file = {.path = spec->path,
                                .recursive = spec->recursive,
                                .wait_ms = (int64_t)(MIN(spec->wait_sec, max_sec) * 1000),
                                .close = spec->close,
                                .details = spec->details,
                                .consume = spec->consume};
    double default_sec = MIN(spec->wait_sec + WATCH_SLACK_SEC, max_sec);
    return (!spec->cursor || read_cursor(composer->exec, spec->cursor, &file, err)) &&
           compose_file(composer, file, spec->timeout_sec > 0 ? spec->timeout_sec : default_sec,
                        err);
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
    enum job_kind kind = job->spec.type->kind;
    if (kind == JOB_file_write || kind == JOB_file_mkdir)
        js_set_bool(job->outcome, "created", answer.created);
    if (job->spec.type->flags & JOB_READ_ONLY && kind != JOB_file_stat)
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

/* Standard error has the guest's warning. Where standard output is a blob, a NUL and the answer
 * follow there. */
static json_object *find_answer(struct job_run *job, const struct exec_reply *reply,
                                struct bytes raw, struct bytes *content)
{
    struct bytes errors = bytes_after(raw, (size_t)output_sizes_read(reply->stdout).kept);
    size_t warning_len = errors.len ? strnlen(errors.data, errors.len) : 0;
    if (warning_len)
        job_warn(job, "%.*s", (int)MIN(warning_len - 1, 1500), errors.data);
    struct bytes message = job->exec->stores_output
                               ? bytes_after(errors, warning_len + 1)
                               : (struct bytes){raw.data, raw.len - errors.len};
    return reply->exit_code == 0 && !reply->stopped
               ? frame_message(&(struct frame){.payload = message}, content)
               : NULL;
}

static void report(struct job_run *job, const json_object *message, struct bytes raw)
{
    struct exec_reply reply = exec_reply_read(message);
    struct bytes content = {0};
    AUTO_JS json_object *answer = find_answer(job, &reply, raw, &content);
    if (!answer)
        report_no_answer(job, &reply);
    if (!answer || !guest_reply_is_ok(answer, &job->err))
        return;
    copy_answer(job, answer);
    if (job->spec.type->kind != JOB_file_read || job->exec->stores_output ||
        file_answer_read(answer).entries)
        return;
    output_set(job->outcome, "content", content, job->exec->base64);
    js_set_str(job->outcome, "encoding", job->exec->base64 ? "base64" : "text");
}

const struct job_handler file_read_handler = {.compose = compose_read, .report = report};
const struct job_handler file_write_handler = {.compose = compose_write, .report = report};
const struct job_handler file_edit_handler = {.compose = compose_edit, .report = report};
const struct job_handler file_glob_handler = {.compose = compose_glob, .report = report};
const struct job_handler file_grep_handler = {.compose = compose_grep, .report = report};
const struct job_handler file_stat_handler = {.compose = compose_stat, .report = report};
const struct job_handler file_list_handler = {.compose = compose_list, .report = report};
const struct job_handler file_mkdir_handler = {.compose = compose_mkdir, .report = report};
const struct job_handler file_move_handler = {.compose = compose_move, .report = report};
const struct job_handler file_remove_handler = {.compose = compose_remove, .report = report};
const struct job_handler file_watch_handler = {.compose = compose_watch, .report = report};
