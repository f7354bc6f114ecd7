#include "worker/backend/bubblewrap/system.h"

#include <limits.h>
#include <unistd.h>

#include "lib/util/path.h"
#include "worker/backend/bubblewrap/args.h"

char *const system_environment[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ("HOME=" WORKSPACE),
    "USER=sandbox",
    "LANG=C.UTF-8",
    NULL,
};

/* /bin and /lib are symlinks into /usr on most hosts, and directories on others. */
static void add_system(json_object *args)
{
    static const char *const roots[] = {"/bin", "/sbin", "/lib", "/lib32", "/lib64"};
    ADD(args, "--ro-bind", "/usr", "/usr");
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        char target[PATH_MAX] = "";
        if (readlink(roots[i], target, sizeof target - 1) > 0)
            ADD(args, "--symlink", target, roots[i]);
        else
            ADD(args, "--ro-bind-try", roots[i], roots[i]);
    }
}

void system_add_mounts(json_object *args)
{
    static const char *const shared[] = {"/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
                                         "/etc/fonts"};
    add_system(args);
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        ADD(args, "--ro-bind-try", shared[i], shared[i]);
}
