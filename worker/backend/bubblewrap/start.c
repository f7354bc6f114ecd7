#include <errno.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"
#include "worker/backend/bubblewrap/args.h"
#include "worker/backend/bubblewrap/bubblewrap.h"

/* Where a sandbox's folder appears to bwrap if its user cannot reach the real path. The mount is
 * private to bwrap, which has no use for the host's /dev/shm. */
#define VANTAGE "/dev/shm"

struct launch {
    const struct bubblewrap *self;
    const char *folder;
    const char *shown; /* where bwrap finds workspace/ and tmp/ */
    int disk;          /* or -1 */
    const struct cgroup_entry *entry;
};

static int listen_for_worker(const struct bubblewrap *self, const char *name)
{
    struct sockaddr_un address = bubblewrap_address(self, name);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The socket's file gets the mode that the socket has before it is bound. */
    bool listening = fd >= 0 && fchmod(fd, 0600) == 0 &&
                     bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(fd, 4) == 0;
    return listening ? fd_steal(&fd) : -1;
}

bool bubblewrap_make_writable(const void *instance, int folder, struct error *err)
{
    static const char *const names[] = {"workspace", "tmp"};
    const struct bubblewrap *self = instance;
    uid_t user = (uid_t)self->instance.host->config->sandbox_uid;
    if (fchmodat(folder, ".", 0711, 0) != 0)
        return error_system(err, "opening its folder to its user");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (mkdirat(folder, names[i], 0700) != 0 ||
            (self->as_root && fchownat(folder, names[i], user, user, 0) != 0))
            return error_system(err, "making its /%s", names[i]);
    return true;
}

/* In a mount namespace that only this sandbox has, so that a disk goes with its last process. */
static bool show_folder(const struct launch *launch)
{
    if (launch->disk < 0 && !launch->self->needs_vantage)
        return true;
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0)
        return false;
    if (launch->disk < 0)
        return mount(launch->folder, launch->shown, NULL, MS_BIND, NULL) == 0;
    return move_mount(launch->disk, "", AT_FDCWD, launch->shown, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* glibc's setuid would apply to every thread of the worker, whose memory this child shares. */
static bool drop_root(uid_t user)
{
    return syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_setresgid, user, user, user) == 0 &&
           syscall(SYS_setresuid, user, user, user) == 0;
}

static bool confine(void *arg)
{
    const struct launch *launch = arg;
    uid_t user = (uid_t)launch->self->instance.host->config->sandbox_uid;
    return cgroup_enter(launch->entry) &&
           (!launch->self->as_root || (show_folder(launch) && drop_root(user)));
}

static bool open_fds(const struct bubblewrap *self, const char *name, int oom_counter, int *fds)
{
    fds[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    fds[STDOUT_FILENO] = open("/dev/null", O_WRONLY | O_CLOEXEC);
    fds[STDERR_FILENO] = bubblewrap_open_file(self, name, "log", O_WRONLY | O_CREAT | O_APPEND);
    fds[BWRAP_FD_LISTENER] = listen_for_worker(self, name);
    fds[BWRAP_FD_GUEST] = fcntl(self->instance.host->guest, F_DUPFD_CLOEXEC, 0);
    fds[BWRAP_FD_INFO] = bubblewrap_open_file(self, name, "info", O_WRONLY | O_CREAT);
    for (size_t i = 0; i < COUNT_OF(bubblewrap_etc_files); i++)
        fds[BWRAP_FD_PASSWD + i] = fs_memory_file("etc", bytes_of(bubblewrap_etc_files[i]));
    fds[BWRAP_FD_SECCOMP] = fs_memory_file("seccomp", buf_bytes(&self->filter));
    fds[BWRAP_FD_OOM_COUNTER] =
        fcntl(oom_counter < 0 ? fds[STDIN_FILENO] : oom_counter, F_DUPFD_CLOEXEC, 0);
    /* The guest's last words may be that the disk is full. */
    fallocate(fds[STDERR_FILENO], FALLOC_FL_KEEP_SIZE, 0, MAX_BWRAP_INFO);
    /* If bwrap cannot write this, it leaves a process that nobody can find, and that never ends. */
    bool opened = fds[BWRAP_FD_INFO] < 0 ||
                  fallocate(fds[BWRAP_FD_INFO], FALLOC_FL_KEEP_SIZE, 0, MAX_BWRAP_INFO) == 0 ||
                  (errno != ENOSPC && errno != EDQUOT);
    for (size_t i = 0; i < BWRAP_FD_COUNT; i++)
        opened &= fds[i] >= 0;
    return opened;
}

static bool make_folder(const struct bubblewrap *self, const char *folder, int *disk,
                        struct error *err)
{
    AUTO_FD int made = mkdir(folder, 0711) == 0 ? open(folder, O_PATH | O_CLOEXEC) : -1;
    if (made < 0)
        return error_system(err, "making %s", folder);
    if (!self->disks)
        return bubblewrap_make_writable(self, made, err);
    if ((*disk = disks_take(self->disks, path_base(folder), err)) < 0)
        return false;
    disk_quota_apply(self->folder, path_base(folder), *disk);
    return true;
}

bool bubblewrap_start(const struct bubblewrap *self, const struct profile *profile,
                      const struct sandbox_order *order, struct error *err)
{
    AUTO_FREE char *folder = path_join(self->path, order->name);
    AUTO_FD int disk = -1;
    AUTO_CGROUP_ENTRY struct cgroup_entry entry = CGROUP_ENTRY_NONE;
    if (!make_folder(self, folder, &disk, err) ||
        !cgroups_make(&self->cgroups, folder, &entry, err))
        return false;
    struct launch launch = {self, folder, self->needs_vantage ? VANTAGE : folder, disk, &entry};
    AUTO_JS json_object *args = bubblewrap_args(launch.shown, profile, order);
    if (disk >= 0)
        js_push_str(args, "--flush");
    AUTO_FREE char **argv = js_pointers(args);
    int fds[BWRAP_FD_COUNT];
    struct spawn spawn = {self->program, argv,           (char *const *)bubblewrap_environment,
                          fds,           BWRAP_FD_COUNT, confine,
                          &launch};
    pid_t bwrap = -1;
    if (open_fds(self, order->name, entry.oom_counter, fds))
        bwrap = spawn_start(&spawn, err);
    else
        error_system(err, "preparing its descriptors");
    for (size_t i = 0; i < BWRAP_FD_COUNT; i++)
        fd_close(&fds[i]);
    if (bwrap > 0)
        spawn_abandon(bwrap);
    return bwrap > 0;
}
