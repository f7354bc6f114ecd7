#include "guest/fs/file/file.h"

#include "guest/base/lock.h"
#include "guest/base/user.h"
#include "guest/fs/file/file_job.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

static const struct file_op {
    const char *name;
    file_fn *perform;
    bool writes;
} ops[] = {
    {"read", file_read},
    {"stat", file_stat},
    {"list", file_list_tree},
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

static bool resolve_in_home(struct file_job *job, const char *user_name, struct error *err)
{
    struct file_request *request = &job->request;
    if (*request->path == '/' && (!request->to || *request->to == '/'))
        return true;
    struct user user;
    if (!user_of_job(&user, user_name, err))
        return false;
    AUTO_FREE char *home = path_resolve("/", user.home);
    request->path = job->answer.path = job->path = path_resolve(home, request->path);
    if (request->to)
        request->to = job->answer.to = job->to = path_resolve(home, request->to);
    return true;
}

static bool prepare(struct file_job *job, const char *user_name, struct error *err)
{
    return resolve_in_home(job, user_name, err) &&
           (!job->request.privileged || identity_privilege_files() ||
            error_system(err, "taking root's access to files"));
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
    free(job->path);
    free(job->to);
    free(job->cursor);
}

bool file_perform(const json_object *request, const char *user, int input, int output, int errors,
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
    bool done = prepare(&job, user, &err) &&
                (file_may_write(request) ? dispatch_locked(&job, &err) : dispatch(&job, &err));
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
