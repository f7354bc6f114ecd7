#include "guest/fs/file/procfs.h"

#include <ctype.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/text.h"

bool procfs_holds(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

static bool is_process(int dir, const char *name)
{
    return isdigit((unsigned char)*name) && procfs_holds(dir) && fs_exists(dir, "self");
}

/* A mount of /proc may be that of another pid namespace, so it is asked for this process's number.
 * Numbers are compared, and not names, since gVisor accepts leading zeros. */
static bool is_own_process(int dir, const char *name)
{
    char own[24] = "";
    return is_process(dir, name) && readlinkat(dir, "self", own, sizeof own - 1) > 0 &&
           strtoll(own, NULL, 10) == strtoll(name, NULL, 10);
}

bool procfs_is_private(int dir, const char *name, const char *rest)
{
    static const char *const public[] = {"cgroup", "limits", "mountinfo", "mounts",
                                         "net",    "status", NULL};
    if (!is_own_process(dir, name))
        return false;
    AUTO_FREE char *next = mem_strndup(rest, strcspn(rest, "/"));
    return !text_in(next, public);
}

bool procfs_is_left_out(int dir, const char *name)
{
    static const char *const tops[] = {"proc", "sys", "dev", NULL};
    return (text_in(name, tops) && fs_is_same(dir, "/")) || is_process(dir, name);
}
