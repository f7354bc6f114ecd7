#include "worker/backend/bubblewrap/args.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void args_add(json_object *args, const char *const *words)
{
    for (; *words; words++)
        js_push_str(args, *words);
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
