#include "guest/fs/file/file.h"

#include "guest/base/lock.h"
#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

static const struct file_op {
    const char *name;
    file_fn *perform;
    bool writes;
} ops[] = {
    {"read", file_read},
    {"stat", file_stat},
    {"glob", file_glob},
    {"grep", file_grep},
    {"watch", file_watch},
    {"write", file_write, .writes = true},
    {"edit", file_edit, .writes = true},
    {"mkdir", file_mkdir, .writes = true},
    {"move", file_move, .writes = true},
    {"remove", file_remove, .writes = true},
};

static const struct file_op *find_op(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (text_equal(ops[i].name, name))
            return &ops[i];
    return NULL;
}

static bool dispatch(struct file_job *job, struct error *err)
{
    const struct file_op *op = find_op(job->request.op);
    return op ? op->perform(job, err)
              : error_set(err, ERROR_SANDBOX_FAILED, "this guest has no file operation \"%s\"",
                          job->request.op);
}

bool file_may_write(const json_object *request)
{
    const struct file_op *op = find_op(file_request_read(request).op);
    return op && op->writes;
}

/* Changes take turns, or one could replace a file that another has just changed. A single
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
    json_object_put(job->answer.entry);
    json_object_put(job->answer.events);
    json_object_put(job->answer.warnings);
    buf_free(&job->content);
    buf_free(&job->users);
    buf_free(&job->groups);
}

bool file_perform(const json_object *request, int input, int output, int errors,
                  const atomic_bool *stop)
{
    struct error err;
    CLEANUP(job_free)
    struct file_job job = {.request = file_request_read(request),
                           .answer = file_answer_read(NULL),
                           .input = input,
                           .output = output,
                           .stop = stop};
    job.room = (size_t)job.request.room;
    job.request.offset = MAX(job.request.offset, 1);
    bool done = file_may_write(request) ? dispatch_locked(&job, &err) : dispatch(&job, &err);
    if (!done && err.code == ERROR_CANCELLED)
        return false;
    AUTO_JS json_object *answer = done ? file_answer_write(&job.answer) : error_reply_of(&err);
    struct bytes text = js_text(answer);
    if (job.request.as_blob && fs_write_all(errors, (struct bytes){"", 1}))
        fs_write_all(errors, text);
    else if (fs_write_all(output, (struct bytes){text.data, text.len + 1}) && done)
        fs_write_all(output, buf_bytes(&job.content));
    return true;
}
