#include "guest/fs/file/file_job.h"

#include <errno.h>
#include <string.h>

bool file_may_continue(const struct file_job *job, struct error *err)
{
    return !*job->stop || error_set(err, ERROR_CANCELLED, "it was stopped");
}

void file_warn(struct file_job *job, const char *format, ...)
{
    FORMAT_VARARGS(warning, format);
    if (!job->answer.warnings)
        job->answer.warnings = json_object_new_array();
    js_push_str(job->answer.warnings, warning);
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
    case ETXTBSY:
        return error_set(err, ERROR_PERMISSION_DENIED, "%.1000s: %s", path, strerror(errno));
    case EEXIST:
        return error_set(err, ERROR_FILE_EXISTS, "%.1000s already exists", path);
    case EINVAL:
    case ENXIO:
    case ESPIPE:
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return error_set(err, ERROR_INVALID_PATH, "%.1000s: %s", path, strerror(errno));
    default:
        return error_system(err, "%.1000s", path);
    }
}
