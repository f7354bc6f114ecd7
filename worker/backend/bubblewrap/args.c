#include "worker/backend/bubblewrap/args.h"

#include <limits.h>
#include <unistd.h>

#include "lib/util/path.h"

#define UID "1000"
#define ADD(args, ...) add_all(args, (const char *[]){__VA_ARGS__, NULL})

const char *const bubblewrap_etc_files[3] = {
    "sandbox:x:" UID ":" UID "::" WORKSPACE ":/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "sandbox:x:" UID ":\nnogroup:x:65534:\n",
    "127.0.0.1 localhost sandbox\n::1 localhost\n",
};

const char *const bubblewrap_environment[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ("HOME=" WORKSPACE),
    "USER=sandbox",
    "LANG=C.UTF-8",
    NULL,
};

static void add_all(json_object *args, const char *const *words)
{
    for (; *words; words++)
        js_push_str(args, *words);
}

/* /bin and its like are links into /usr on most hosts, and folders on the rest. */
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

/* Of the host's /etc, only what programs in /usr need and what tells nothing of the host. */
static void add_etc(json_object *args)
{
    static const char *const shared[] = {"/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
                                         "/etc/fonts"};
    static const char *const own[] = {"/etc/passwd", "/etc/group", "/etc/hosts"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        ADD(args, "--ro-bind-try", shared[i], shared[i]);
    for (int i = 0; i < (int)COUNT_OF(own); i++) {
        js_push_str(args, "--file");
        js_pushf(args, "%d", BWRAP_FD_PASSWD + i);
        js_push_str(args, own[i]);
    }
}

/* Files in memory cannot be killed, so they must leave room for the command that removes them. */
static void add_shared_memory(json_object *args, const struct profile *profile)
{
    if (profile->memory_mb) {
        js_push_str(args, "--size");
        js_pushf(args, "%lld", profile->memory_mb * MIB / 2);
    }
    ADD(args, "--tmpfs", "/dev/shm", "--remount-ro", "/dev");
}

json_object *bubblewrap_args(const char *folder, const struct profile *profile,
                             const struct sandbox_order *order)
{
    json_object *args = json_object_new_array();
    AUTO_FREE char *workspace = path_join(folder, "workspace");
    AUTO_FREE char *tmp = path_join(folder, "tmp");
    ADD(args, "bwrap", "--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc",
        "--unshare-uts", "--unshare-cgroup-try", "--as-pid-1", "--cap-drop", "ALL", "--uid", UID,
        "--gid", UID, "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev", "--bind",
        workspace, WORKSPACE, "--bind", tmp, "/tmp");
    add_shared_memory(args, profile);
    add_system(args);
    add_etc(args);
    for (size_t i = 0; i < profile->mount_count; i++) {
        const struct mount *mount = &profile->mounts[i];
        AUTO_FREE char *source = order_mount_source(order, mount);
        ADD(args, mount->writable ? "--bind" : "--ro-bind", source, mount->target);
    }
    js_push_str(args, "--seccomp");
    js_pushf(args, "%d", BWRAP_FD_SECCOMP);
    ADD(args, "--remount-ro", "/", "--chdir", "/", "--info-fd");
    js_pushf(args, "%d", BWRAP_FD_INFO);
    js_pushf(args, "/proc/self/fd/%d", BWRAP_FD_GUEST);
    ADD(args, "serve", "--socket-fd");
    js_pushf(args, "%d", BWRAP_FD_LISTENER);
    js_pushf(args, "--oom-counter=/proc/self/fd/%d", BWRAP_FD_OOM_COUNTER);
    return args;
}
