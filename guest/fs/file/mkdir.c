/* Makes a directory and those above it. */
#include <unistd.h>

#include "guest/fs/file/entry.h"
#include "guest/fs/file/replace.h"

static bool make(struct file_job *job, const struct resolved_path *target, struct error *err)
{
    if (target->exists)
        return S_ISDIR(target->status.st_mode) ||
               error_set(err, ERROR_FILE_EXISTS, "%.1000s exists, and is not a directory",
                         target->path);
    bool has_permissions = job->request.permissions >= 0;
    if (mkdirat(target->dir, target->name, has_permissions ? 0700 : 0755) != 0)
        return file_fail(err, target->path);
    job->answer.created = true;
    if (!has_permissions)
        return true;
    AUTO_FD int dir = resolved_path_open_dir(target, err);
    return dir >= 0 && replace_set_attributes(target, job, dir, err);
}

bool file_mkdir(struct file_job *job, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    if (!resolved_path_find(&target, job, job->request.path, RESOLVE_NEW, err) ||
        !make(job, &target, err)) {
        resolved_path_remove_new_dirs(&target);
        return false;
    }
    entry_report(job, &target);
    return true;
}
