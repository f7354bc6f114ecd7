/* The file job. The guest does it as it would a command, whose output is the answer. */
#include "lib/util/message.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "proto/job.h"
#include "worker/jobs/answer.h"
#include "worker/jobs/exec.h"
#include "worker/jobs/jobs.h"
#include "worker/sandbox/transfer.h"

#define PAGE_BYTES (50 * KIB)
#define DEFAULT_LINES 2000
#define MAX_LINES 10000

static bool add_paging(struct work *work, json_object *file, struct error *err)
{
    bool base64 = text_equal(js_str(work->job, "encoding"), "base64");
    if (base64 && (js_get(work->job, "offset") || js_get(work->job, "limit")))
        return error_set(err, ERROR_INVALID_JOB,
                         "\"offset\" and \"limit\" count lines of text: with base64, give "
                         "\"byte_offset\" and \"max_bytes\"");
    int64_t most = base64 ? answer_room(work, true) : MIN(PAGE_BYTES, answer_room(work, false));
    int64_t least = base64 ? 1 : 4; /* a character */
    js_set_bool(file, "raw", base64);
    js_set_int(file, "room", MAX(answer_limit(work, "max_bytes", PAGE_BYTES, most), least));
    js_set_int(file, "limit", answer_limit(work, "limit", DEFAULT_LINES, MAX_LINES));
    return true;
}

/* A glob may start with an alias too. */
static bool add_paths(struct composer *composer, json_object *file, struct error *err)
{
    json_object *job = composer->work->job;
    const char *given = js_str_or(job, "path", "");
    if (text_equal(js_str(job, "op"), "write") && text_ends(given, "/"))
        return error_set(err, ERROR_INVALID_PATH,
                         "%.1000s ends in a slash, so it names a folder: add the file's name",
                         given);
    AUTO_FREE char *path = compose_path(composer, WORKSPACE, given, err);
    if (!path)
        return false;
    js_set_str(file, "path", path);
    js_set_str(composer->work->outcome, "path", path);
    if (!text_equal(js_str(job, "op"), "glob"))
        return true;
    AUTO_FREE char *pattern = compose_word(composer, js_str(job, "pattern"), err);
    js_set_str(file, "pattern", pattern);
    return pattern;
}

bool file_compose(struct composer *composer, struct error *err)
{
    static const char *const as_given[] = {"op",  "offset", "byte_offset", "old",
                                           "new", "all",    "pattern",     "include"};
    struct work *work = composer->work;
    json_object *file = json_object_new_object();
    js_set(composer->request, "file", file);
    js_set_int(composer->request, "limit", (int64_t)FRAME_REPLY_MAX - MIB);
    compose_timeout(composer);
    for (size_t i = 0; i < COUNT_OF(as_given); i++)
        js_copy_member(file, work->job, as_given[i]);
    js_set_bool(file, "append", text_equal(js_str(work->job, "mode"), "append"));
    return add_paths(composer, file, err) && add_paging(work, file, err) &&
           job_add_data(&work->exec->input, work->job, "content", err);
}

#define ENTRY(F) F(TEXT, name) F(TEXT, type) F(INTEGER, size)
MESSAGE(entry, ENTRY)
#define MATCH(F) F(TEXT, file) F(INTEGER, line) F(DATA, content) F(BOOL, cut)
MESSAGE(match, MATCH)

static void copy_answer(struct work *work, const json_object *answer)
{
    static const struct field fields[] = {{"size", FIELD_INTEGER},
                                          {"created", FIELD_BOOL},
                                          {"replaced", FIELD_INTEGER},
                                          {"lines", FIELD_INTEGER},
                                          {"charset"},
                                          {"binary", FIELD_BOOL},
                                          {"entries", FIELD_OBJECTS, .fields = entry_fields},
                                          {"matches", FIELD_TEXTS},
                                          {"matches", FIELD_OBJECTS, .fields = match_fields},
                                          {"total", FIELD_INTEGER},
                                          {"truncated_by"},
                                          {"next_offset", FIELD_INTEGER},
                                          {"next_byte_offset", FIELD_INTEGER},
                                          {0}};
    answer_copy(work->outcome, answer, fields);
    if (job_is_repeatable(work->job))
        js_set_bool(work->outcome, "truncated", js_str(answer, "truncated_by"));
    for (size_t i = 0; i < js_len(js_get(answer, "warnings")); i++)
        work_warn(work, "%.1500s", js_str_at(js_get(answer, "warnings"), i));
}

static void report_no_answer(struct work *work, const json_object *reply)
{
    const char *stopped = js_str(reply, "stopped");
    if (text_equal(stopped, "timed_out"))
        error_set(&work->err, ERROR_TIMED_OUT, "it was not done after %g s: raise \"timeout_sec\"",
                  (double)js_int(work->exec->request, "timeout_ms", 0) / 1000);
    else if (stopped)
        error_set(&work->err, ERROR_CANCELLED, "the job was cancelled");
    else
        error_set(&work->err,
                  job_is_repeatable(work->job) ? ERROR_SANDBOX_FAILED : ERROR_SANDBOX_LOST,
                  "the helper that does file jobs was killed %s",
                  js_bool(reply, "oom_killed") ? "as the sandbox ran out of memory"
                                               : "by a process in the sandbox");
}

void file_report(struct work *work, const json_object *reply, struct bytes raw)
{
    struct bytes content;
    struct bytes remark = bytes_after(raw, (size_t)js_int(js_get(reply, "stdout"), "kept", 0));
    raw.len -= remark.len;
    if (remark.len)
        work_warn(work, "%.*s", (int)MIN(remark.len - 1, 1500), remark.data);
    AUTO_JS json_object *answer = js_int(reply, "exit_code", -1) == 0 && !js_str(reply, "stopped")
                                      ? frame_message(&(struct frame){.payload = raw}, &content)
                                      : NULL;
    if (!answer)
        report_no_answer(work, reply);
    if (!answer || !guest_reply_is_ok(answer, &work->err))
        return;
    copy_answer(work, answer);
    if (!text_equal(js_str(work->job, "op"), "read") || js_get(answer, "entries"))
        return;
    bool base64 = text_equal(js_str(work->job, "encoding"), "base64");
    answer_set_output(work->outcome, "content", content, base64);
    js_set_str(work->outcome, "encoding", base64 ? "base64" : "text");
}
