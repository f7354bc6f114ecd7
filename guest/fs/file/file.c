#include "guest/fs/file/file.h"

#include "guest/base/fds.h"
#include "guest/base/lock.h"
#include "guest/fs/file/file_job.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

static const struct {
    const char *name;
    file_fn *perform;
} ops[] = {{"read", file_read},
           {"write", file_write},
           {"edit", file_edit},
           {"glob", file_glob},
           {"grep", file_grep}};

static bool dispatch(struct file_job *job, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (text_equal(ops[i].name, job->request.op))
            return ops[i].perform(job, err);
    return error_set(err, ERROR_SANDBOX_FAILED, "this guest has no file operation \"%s\"",
                     job->request.op);
}

bool file_may_write(const json_object *request)
{
    const char *op = file_request_read(request).op;
    return text_equal(op, "write") || text_equal(op, "edit");
}

/* Writes and edits take turns, or one could replace a file that another has just changed. A single
 * lock also covers two paths to one file, and the directories that a failed write removes. */
static bool dispatch_locked(struct file_job *job, struct error *err)
{
    while (!lock_try(LOCK_FILE_CHANGE)) {
        if (!file_may_continue(job, err))
            return false;
        clock_sleep_ms(1);
    }
    bool done = dispatch(job, err);
    lock_release(LOCK_FILE_CHANGE);
    return done;
}

static void job_free(struct file_job *job)
{
    json_object_put(job->answer.entries);
    json_object_put(job->answer.matches);
    json_object_put(job->answer.warnings);
    buf_free(&job->content);
    fd_close(&job->workspace);
}

bool file_perform(const json_object *request, int input, int output, const atomic_bool *stop)
{
    struct error err;
    CLEANUP(job_free)
    struct file_job job = {.request = file_request_read(request),
                           .answer = file_answer_read(NULL),
                           .workspace = workspace_open(&err),
                           .input = input,
                           .stop = stop};
    job.room = (size_t)job.request.room;
    job.request.offset = MAX(job.request.offset, 1);
    bool done = job.workspace >= 0 &&
                (file_may_write(request) ? dispatch_locked(&job, &err) : dispatch(&job, &err));
    if (!done && err.code == ERROR_CANCELLED)
        return false;
    AUTO_JS json_object *answer = done ? file_answer_write(&job.answer) : error_reply_of(&err);
    struct bytes text = js_text(answer);
    if (fs_write_all(output, (struct bytes){text.data, text.len + 1}) && done)
        fs_write_all(output, buf_bytes(&job.content));
    return true;
}
