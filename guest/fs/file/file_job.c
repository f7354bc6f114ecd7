#include "guest/fs/file/file_job.h"

#include <errno.h>
#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/text.h"

static const struct {
    const char *name;
    file_fn *perform;
} ops[] = {{"read", file_read},
           {"write", file_write},
           {"edit", file_edit},
           {"glob", file_glob},
           {"grep", file_grep}};

bool file_may_continue(const struct file_job *job, struct error *err)
{
    return !*job->stop || error_set(err, ERROR_CANCELLED, "it was stopped");
}

void file_truncate(struct file_job *job, const char *by)
{
    js_set_str(job->answer, "truncated_by", by);
}

void file_warn(struct file_job *job, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *warning = mem_vprintf(format, args);
    va_end(args);
    js_push_str(js_array(job->answer, "warnings"), warning);
}

bool file_fail(struct error *err, const char *path)
{
    switch (errno) {
    case ENOENT:
        return error_set(err, ERROR_NOT_FOUND, "%.1000s does not exist", path);
    case EACCES:
    case EPERM:
    case EROFS:
    case EBUSY:
        return error_set(err, ERROR_PERMISSION_DENIED, "%.1000s: %s", path, strerror(errno));
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return error_set(err, ERROR_INVALID_PATH, "%.1000s: %s", path, strerror(errno));
    default:
        return error_system(err, "%.1000s", path);
    }
}

static bool dispatch(struct file_job *job, struct error *err)
{
    const char *name = js_str_or(job->request, "op", "");
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (text_equal(ops[i].name, name))
            return ops[i].perform(job, err);
    return error_set(err, ERROR_SANDBOX_FAILED, "this guest has no file operation \"%s\"", name);
}

bool file_perform(json_object *request, int input, int output, const atomic_bool *stop)
{
    struct error err;
    AUTO_JS json_object *answer = json_object_new_object();
    AUTO_FD int workspace = workspace_open(&err);
    struct file_job job = {request,
                           answer,
                           .room = (size_t)js_int(request, "room", 0),
                           .workspace = workspace,
                           .input = input,
                           .stop = stop};
    bool done = workspace >= 0 && dispatch(&job, &err);
    AUTO_BUF struct buf content = job.content;
    if (!done && err.code == ERROR_CANCELLED)
        return false;
    if (!done)
        reply_set_error(answer, &err);
    struct bytes text = js_text(answer);
    if (fs_write_all(output, (struct bytes){text.data, text.len + 1}) && done)
        fs_write_all(output, buf_bytes(&content));
    return true;
}
