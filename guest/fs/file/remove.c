/* Removes a file, a link or a directory. */
#include <errno.h>
#include <unistd.h>

#include "guest/fs/file/resolved_path.h"

bool file_remove(struct file_job *job, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, job, job->request.path, RESOLVE_LINK, err))
        return false;
    if (unlinkat(target.dir, target.name, S_ISDIR(target.status.st_mode) ? AT_REMOVEDIR : 0) == 0)
        return true;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return file_fail(err, target.path);
    if (!job->request.recursive)
        return error_set(err, ERROR_INVALID_PATH,
                         "%.1000s is a directory that is not empty: give \"recursive\": true",
                         target.path);
    if (fs_remove(target.dir, target.name, err))
        return true;
    errno = err->number;
    file_fail(err, target.path);
    return error_prefix(err, "some of it is left");
}
