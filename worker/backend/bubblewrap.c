/* Sandboxes on the worker's own host. Each has a folder in the worker's home:
 *
 *     workspace/  tmp/    what the sandbox can write
 *     channel             the guest's socket, which is not inside the sandbox
 *     log                 the standard error of bwrap and the guest
 *
 * bwrap never runs as root: a sandbox's user is mapped to bwrap's, and root's would own /proc/sys.
 * The guest exits when its lifeline closes, so a sandbox ends with its worker. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/spawn.h"
#include "base/token.h"
#include "proto/job.h"
#include "proto/path.h"
#include "worker/backend/bubblewrap_args.h"

#define START_MS 30000

/* Where a sandbox's folder appears to bwrap if its user cannot reach the real path. The mount is
 * private to bwrap, which has no use for the host's /dev/shm. */
#define VANTAGE "/dev/shm"

struct bubblewrap {
    struct backend_host host;
    char *program;
    int home;
    bool as_root;
    bool needs_vantage;
};

struct box {
    struct bubblewrap *backend;
    char *name;
    char *folder;
    pid_t bwrap;
    int guest; /* a pidfd */
    int lifeline;
};

/* A path through the home's descriptor, since a socket's may be only 107 bytes long. */
static struct sockaddr_un address_of(const struct box *box)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s/channel",
             box->backend->home, box->name);
    return address;
}

static int listen_for_worker(const struct box *box)
{
    struct sockaddr_un address = address_of(box);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listening =
        fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 4) == 0;
    return listening ? fd_steal(&fd) : -1;
}

static bool make_folders(const struct box *box, struct error *err)
{
    static const char *const names[] = {"workspace", "tmp"};
    uid_t user = (uid_t)box->backend->host.config->sandbox_uid;
    if (mkdir(box->folder, 0711) != 0 || chmod(box->folder, 0711) != 0)
        return error_system(err, "making %s", box->folder);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = path_join(box->folder, names[i]);
        if (mkdir(path, 0700) != 0 || (box->backend->as_root && chown(path, user, user) != 0))
            return error_system(err, "making %s", path);
    }
    return true;
}

/* glibc's setuid would apply to every thread of the worker, whose memory this child shares. */
static bool drop_root(void *arg)
{
    const struct box *box = arg;
    uid_t user = (uid_t)box->backend->host.config->sandbox_uid;
    if (box->backend->needs_vantage &&
        (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0 ||
         mount(box->folder, VANTAGE, NULL, MS_BIND, NULL) != 0))
        return false;
    return syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_setresgid, user, user, user) == 0 &&
           syscall(SYS_setresuid, user, user, user) == 0;
}

/* Opens bwrap's descriptors, and keeps the other ends of the lifeline and of *info. */
static bool open_fds(struct box *box, const struct sandbox_order *order, int *fds, int *info)
{
    int lifeline[2] = {-1, -1};
    int news[2] = {-1, -1};
    AUTO_FREE char *log = path_join(box->folder, "log");
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lifeline) == 0 &&
                  pipe2(news, O_CLOEXEC) == 0 && fs_write_all(lifeline[0], order->settings);
    box->lifeline = lifeline[0];
    *info = news[0];
    fds[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    fds[STDOUT_FILENO] = open("/dev/null", O_WRONLY | O_CLOEXEC);
    fds[STDERR_FILENO] = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    fds[GUEST_FD_LISTENER] = listen_for_worker(box);
    fds[GUEST_FD_LIFELINE] = lifeline[1];
    fds[BWRAP_FD_GUEST] = fcntl(box->backend->host.guest, F_DUPFD_CLOEXEC, 0);
    fds[BWRAP_FD_INFO] = news[1];
    for (size_t i = 0; i < COUNT_OF(bubblewrap_etc_files); i++)
        fds[BWRAP_FD_PASSWD + i] = fs_memory_file("etc", bytes_of(bubblewrap_etc_files[i]));
    for (size_t i = 0; i < BWRAP_FD_COUNT; i++)
        opened &= fds[i] >= 0;
    return opened;
}

static bool launch(struct box *box, const struct sandbox_order *order, int *info, struct error *err)
{
    struct bubblewrap *backend = box->backend;
    AUTO_JS json_object *args =
        bubblewrap_args(backend->needs_vantage ? VANTAGE : box->folder, order);
    AUTO_FREE char **argv = js_pointers(args);
    int fds[BWRAP_FD_COUNT];
    struct spawn spawn = {backend->program,
                          argv,
                          (char *const *)bubblewrap_environment,
                          fds,
                          BWRAP_FD_COUNT,
                          backend->as_root ? drop_root : NULL,
                          box};
    if (open_fds(box, order, fds, info))
        box->bwrap = spawn_start(&spawn, err);
    else
        error_system(err, "preparing its descriptors");
    for (size_t i = 0; i < BWRAP_FD_COUNT; i++)
        fd_close(&fds[i]);
    return box->bwrap > 0;
}

static bool await_guest(struct box *box, int info, struct error *err)
{
    char ready[16];
    struct pollfd lifeline = {box->lifeline, POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(&lifeline, 1, START_MS)) != 1)
        return error_set(err, ERROR_SYSTEM, "the guest did not start within %d s", START_MS / 1000);
    if (read(box->lifeline, ready, sizeof ready) <= 0)
        return error_set(err, ERROR_SYSTEM, "bwrap failed");

    /* bwrap has written this before it let the guest run. */
    AUTO_BUF struct buf text = {0};
    fcntl(info, F_SETFL, O_NONBLOCK);
    fs_read_all(info, &text, 4096);
    AUTO_JS json_object *about = js_parse(buf_bytes(&text));
    box->guest = (int)syscall(SYS_pidfd_open, (pid_t)js_int(about, "child-pid", -1), 0);
    return box->guest >= 0 || error_system(err, "finding the guest's process");
}

static void box_destroy(void *handle, struct buf *last_words)
{
    struct box *box = handle;
    /* The kernel kills the rest with PID 1, and bwrap exits only when all of them are gone. */
    if (box->guest >= 0)
        syscall(SYS_pidfd_send_signal, box->guest, SIGKILL, NULL, 0);
    else if (box->bwrap > 0)
        kill(-box->bwrap, SIGKILL);
    if (box->bwrap > 0)
        TEMP_FAILURE_RETRY(waitpid(box->bwrap, NULL, 0));
    fd_close(&box->guest);
    fd_close(&box->lifeline);

    struct error err;
    AUTO_FREE char *log = path_join(box->folder, "log");
    fs_read_file(AT_FDCWD, log, last_words, 4096);
    buf_truncate(last_words, last_words->len - (last_words->len > 0)); /* the last line's end */
    if (!fs_remove(box->backend->home, box->name, &err))
        log_warning("sandbox %s leaves files behind: %s", box->name, err.message);
    free(box->name);
    free(box->folder);
    free(box);
}

static void *box_create(void *state, const struct sandbox_order *order, struct error *err)
{
    struct bubblewrap *backend = state;
    struct box *box = mem_alloc(sizeof *box);
    *box = (struct box){backend, mem_strdup(order->name),
                        path_join(backend->host.home, order->name), .guest = -1, .lifeline = -1};
    AUTO_FD int info = -1;
    if (make_folders(box, err) && launch(box, order, &info, err) && await_guest(box, info, err))
        return box;

    AUTO_BUF struct buf last_words = {0};
    box_destroy(box, &last_words);
    if (last_words.len)
        error_set(err, ERROR_SYSTEM, "%s", buf_text(&last_words));
    return NULL;
}

static int box_attach(void *handle, struct error *err)
{
    struct sockaddr_un address = address_of(handle);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd_steal(&fd);
    error_system(err, "connecting to its guest");
    return -1;
}

static bool try_sandbox(struct bubblewrap *backend, struct error *err)
{
    char name[17];
    struct sandbox_order order = {token_make(name, sizeof name), DEFAULT_TENANT,
                                  &(struct profile){0},
                                  bytes_of("{\"secret\":\"probe\",\"grace_ms\":60000}")};
    AUTO_BUF struct buf ignored = {0};
    void *box = box_create(backend, &order, err);
    if (box)
        box_destroy(box, &ignored);
    return box;
}

static bool probe(struct bubblewrap *backend, struct error *err)
{
    struct error second;
    if (try_sandbox(backend, err))
        return true;
    backend->needs_vantage = true;
    if (backend->as_root && try_sandbox(backend, &second))
        return true;
    return error_set(
        err, ERROR_SYSTEM,
        "bubblewrap cannot start a sandbox, and boxfleet runs nothing outside one (%s). It needs "
        "user namespaces: set the sysctls user.max_user_namespaces above 0, "
        "kernel.unprivileged_userns_clone=1 (Debian) and "
        "kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu). In a container, they must be "
        "allowed by its seccomp profile. The sandbox's user must also be able to reach state_dir",
        err->message);
}

static void bubblewrap_close(void *state)
{
    struct bubblewrap *backend = state;
    fd_close(&backend->home);
    free(backend->program);
    free(backend);
}

static void *bubblewrap_open(const struct backend_host *host, struct error *err)
{
    struct bubblewrap *backend = mem_alloc(sizeof *backend);
    *backend =
        (struct bubblewrap){*host, spawn_find_on_path("bwrap"),
                            open(host->home, O_RDONLY | O_DIRECTORY | O_CLOEXEC), geteuid() == 0};
    if (!backend->program)
        error_set(err, ERROR_SYSTEM, "bwrap is not on the PATH: install the package bubblewrap");
    else if (backend->home < 0)
        error_system(err, "opening %s", host->home);
    else if (probe(backend, err))
        return backend;
    bubblewrap_close(backend);
    return NULL;
}

const struct backend backend_bubblewrap = {
    "bubblewrap", bubblewrap_open, bubblewrap_close, box_create, box_attach, box_destroy,
};
