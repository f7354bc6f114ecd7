#include "guest/fs/file/file.h"

#include "guest/base/fds.h"
#include "guest/fs/file/file_job.h"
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
    bool done = job.workspace >= 0 && dispatch(&job, &err);
    if (!done && err.code == ERROR_CANCELLED)
        return false;
    AUTO_JS json_object *answer = done ? file_answer_write(&job.answer) : error_reply_of(&err);
    if (done && text_equal(job.request.op, "write")) /* results show it also when it is false */
        js_set_bool(answer, "created", job.answer.created);
    struct bytes text = js_text(answer);
    if (fs_write_all(output, (struct bytes){text.data, text.len + 1}) && done)
        fs_write_all(output, buf_bytes(&job.content));
    return true;
}
