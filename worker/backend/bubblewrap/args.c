#include "worker/backend/bubblewrap/args.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"

void args_add(json_object *args, const char *const *words)
{
    for (; *words; words++)
        js_push_str(args, *words);
}

void args_bind_text(json_object *args, const char *dir, const char *base, const char *target,
                    const char *text)
{
    struct error ignored;
    AUTO_FREE char *path = path_join(dir, path_base(target));
    AUTO_FREE char *source = path_join(base, path_base(target));
    if (fs_write_file(AT_FDCWD, path, bytes_of(text), 0644, &ignored) && chmod(path, 0644) == 0)
        ADD(args, "--ro-bind", source, target);
}

bool args_can_reach(const char *path)
{
    if (access(path, F_OK) != 0)
        return false;
    bool runs_as_other_user = geteuid() == 0;
    for (const char *slash = path; runs_as_other_user && (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *dir = mem_strndup(path, (size_t)(slash - path));
        struct stat status;
        if (stat(dir, &status) != 0 || !(status.st_mode & S_IXOTH))
            return false;
    }
    return true;
}
