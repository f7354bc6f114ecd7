#include "worker/backend/bubblewrap/bubblewrap.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/bubblewrap/layers.h"
#include "worker/backend/disk_space.h"

/* Goes through the directory's descriptor, since a socket path is limited to 107 bytes. */
struct sockaddr_un bubblewrap_address(const struct bubblewrap *self, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s/channel", self->dir,
             name);
    return address;
}

static int connect_to_guest(const struct bubblewrap *self, const char *name)
{
    struct sockaddr_un address = bubblewrap_address(self, name);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? fd_steal(&fd)
                                                                                    : -1;
}

int bubblewrap_open_file(const struct bubblewrap *self, const char *name, const char *file,
                         int flags)
{
    AUTO_FREE char *path = path_join(name, file);
    return openat(self->dir, path, flags | O_CLOEXEC, 0600);
}

static bool bubblewrap_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                              struct error *err)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    struct disk_space space;
    return bubblewrap_repair_dir(self, err) && disk_space_measure(&space, self->dir, err) &&
           disk_space_admits_sandbox(&space, err) && bubblewrap_start(self, spec, err);
}

static bool bubblewrap_attach(struct backend_instance *instance, const char *name,
                              struct transport *transport, struct error *err)
{
    transport->fd = connect_to_guest((struct bubblewrap *)instance, name);
    return transport->fd >= 0 || error_system(err, "connecting to its guest");
}

/* After startup only the guest holds the listening socket, so a refusal means that it has
 * exited. */
static bool is_gone(const struct bubblewrap *self, const char *name)
{
    AUTO_FD int fd = connect_to_guest(self, name);
    return fd < 0 && (errno == ECONNREFUSED || errno == ENOENT);
}

static void bubblewrap_inspect(struct backend_instance *instance, const char *name,
                               struct exit_info *exit_info)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    exit_info->is_gone = is_gone(self, name);
    AUTO_FD int log = bubblewrap_open_file(self, name, "log", O_RDONLY);
    ssize_t len = log < 0 ? 0 : read(log, exit_info->why, sizeof exit_info->why - 1);
    exit_info->why[MAX(len - 1, 0)] = '\0'; /* drops the final newline */
    AUTO_FREE char *dir = path_join(self->path, name);
    if (exit_info->is_gone && !*exit_info->why && cgroups_saw_oom(dir))
        snprintf(exit_info->why, sizeof exit_info->why,
                 "the kernel has killed processes in it, as they went beyond memory_mb");
    if (exit_info->is_gone && !fs_exists(self->dir, name))
        snprintf(exit_info->why, sizeof exit_info->why,
                 "its directory under state_dir was removed");
}

pid_t bubblewrap_guest_pid(int dir, const char *name)
{
    AUTO_FREE char *path = path_join(name, "info");
    AUTO_BUF struct buf text = {0};
    fs_read_file(dir, path, &text, MAX_BWRAP_INFO);
    AUTO_JS json_object *about = js_parse(buf_bytes(&text));
    return (pid_t)js_int(about, "child-pid", -1);
}

/* Returns a pidfd, or -1 if the pid is not known yet or has been reused. */
static int find_guest(const struct bubblewrap *self, const char *name)
{
    AUTO_FD int guest = (int)syscall(SYS_pidfd_open, bubblewrap_guest_pid(self->dir, name), 0);
    /* If the socket still accepts, the guest is alive, so the pid has not been reused. */
    return guest >= 0 && !is_gone(self, name) ? fd_steal(&guest) : -1;
}

bool bubblewrap_kill_guest(const struct bubblewrap *self, const char *name, struct error *err)
{
    for (int64_t until_ms = clock_ms() + BWRAP_TIMEOUT_MS; !is_gone(self, name);) {
        if (clock_ms() > until_ms)
            return error_set(err, ERROR_SYSTEM, "its guest did not exit after SIGKILL");
        /* The guest is PID 1: the kernel kills its namespace, and it exits after all the others. */
        AUTO_FD int guest = find_guest(self, name);
        syscall(SYS_pidfd_send_signal, guest, SIGKILL, NULL, 0);
        poll(&(struct pollfd){guest, POLLIN, 0}, 1, guest < 0 ? 2 : BWRAP_TIMEOUT_MS);
    }
    return true;
}

static bool bubblewrap_check_storage(struct backend_instance *instance, const char *name,
                                     struct error *err)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    AUTO_FREE char *dir = path_join(self->path, name);
    bool has_lost_data;
    if (!disk_check(dir, &has_lost_data, err))
        return error_reclassify(err, ERROR_SANDBOX_FAILED);
    if (!has_lost_data)
        return true;
    bubblewrap_kill_guest(self, name, err);
    return error_set(err, ERROR_DISK_FULL,
                     "the sandbox has lost writes, as the disk of state_dir was full or failing, "
                     "so its workspace goes back to the last snapshot. Make room on that disk");
}

static bool bubblewrap_limit_storage(struct backend_instance *instance, const char *name,
                                     int64_t workspace_mb, struct error *err)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    if (!self->disks || disk_quota_restrict(self->dir, name, workspace_mb * MIB, 0))
        return true;
    error_system(err, "limiting the sandbox's disk");
    return error_reclassify(err, ERROR_SANDBOX_FAILED);
}

static bool bubblewrap_identify_image(struct backend_instance *instance, const char *name,
                                      struct image_pin *pin, struct error *err)
{
    AUTO_FREE char *dir = path_join(((struct bubblewrap *)instance)->path, name);
    return image_identify(dir, pin, err);
}

static bool bubblewrap_destroy(struct backend_instance *instance, const char *name,
                               struct error *err)
{
    const struct bubblewrap *self = (struct bubblewrap *)instance;
    AUTO_FREE char *dir = path_join(self->path, name);
    return bubblewrap_kill_guest(self, name, err) && cgroups_remove(&self->cgroups, dir, err) &&
           fs_remove(self->dir, name, err);
}

static bool bubblewrap_list(struct backend_instance *instance, json_object *names,
                            struct error *err)
{
    AUTO_FD int dir = fs_open_dir(((struct bubblewrap *)instance)->dir, "", FS_EXISTING, err);
    AUTO_NAMES struct names found = {0};
    if (dir < 0 || !fs_list(dir, &found, err))
        return false;
    for (size_t i = 0; i < found.count; i++)
        if (text_starts(found.items[i], "bf-"))
            js_push_str(names, found.items[i]);
    return true;
}

const struct backend backend_bubblewrap = {
    .name = "bubblewrap",
    .instance_size = sizeof(struct bubblewrap),
    .open = bubblewrap_open,
    .close = bubblewrap_close,
    .create = bubblewrap_create,
    .attach = bubblewrap_attach,
    .inspect = bubblewrap_inspect,
    .destroy = bubblewrap_destroy,
    .list = bubblewrap_list,
    .check = bubblewrap_check,
    .check_storage = bubblewrap_check_storage,
    .limit_storage = bubblewrap_limit_storage,
    .identify_image = bubblewrap_identify_image,
    .layers = &bubblewrap_layer_ops,
};
