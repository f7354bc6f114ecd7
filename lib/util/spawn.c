#include "lib/util/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/util/path.h"

static bool move_fds(const struct spawn *spawn)
{
    /* Duplicate above the targets first, so that no source is overwritten before it is moved. */
    int copies[SPAWN_MAX_FDS];
    for (int i = 0; i < spawn->fd_count; i++) {
        copies[i] = spawn->fds[i] < 0 ? -1 : fcntl(spawn->fds[i], F_DUPFD_CLOEXEC, SPAWN_MAX_FDS);
        if (spawn->fds[i] >= 0 && copies[i] < 0)
            return false;
    }
    for (int i = 0; i < spawn->fd_count; i++) {
        if (copies[i] < 0)
            close(i);
        else if (dup2(copies[i], i) < 0)
            return false;
    }
    closefrom(spawn->fd_count);
    return true;
}

/* Returns only on failure, with errno. */
static int exec_child(const struct spawn *spawn)
{
    sigset_t none;
    sigemptyset(&none);
    setsid();
    if ((!spawn->prepare || spawn->prepare(spawn->arg)) && move_fds(spawn)) {
        signal(SIGPIPE, SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        execvpe(spawn->path, spawn->argv, spawn->envp);
    }
    return errno;
}

pid_t spawn_start(const struct spawn *spawn, struct error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    /* posix_spawn has no hook for `prepare`, and fork would copy a large daemon's page tables. */
    volatile int failure = 0;
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid = vfork();
    if (pid == 0) {
        failure = exec_child(spawn);
        _exit(127);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    if (pid < 0)
        failure = errno;
    else if (failure)
        waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure)
        return pid;
    errno = failure;
    error_system(err, "%s", spawn->path);
    return -1;
}

static struct {
    pthread_mutex_t lock;
    pid_t *pids;
    size_t count;
} abandoned = {PTHREAD_MUTEX_INITIALIZER};

void spawn_abandon(pid_t pid)
{
    pthread_mutex_lock(&abandoned.lock);
    abandoned.pids = mem_resize(abandoned.pids, (abandoned.count + 1) * sizeof pid);
    abandoned.pids[abandoned.count++] = pid;
    pthread_mutex_unlock(&abandoned.lock);
}

void spawn_reap(void)
{
    pthread_mutex_lock(&abandoned.lock);
    for (size_t i = abandoned.count; i-- > 0;)
        if (waitpid(abandoned.pids[i], NULL, WNOHANG) != 0)
            abandoned.pids[i] = abandoned.pids[--abandoned.count];
    pthread_mutex_unlock(&abandoned.lock);
}

char *spawn_find(const char *name, const char *search)
{
    if (strchr(name, '/'))
        return mem_strdup(name);
    for (const char *end = search; *end; search = end + 1) {
        end = strchrnul(search, ':');
        AUTO_FREE char *dir = mem_strndup(search, (size_t)(end - search));
        AUTO_FREE char *path = path_join(*dir ? dir : ".", name);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return STEAL(path);
    }
    return NULL;
}

char *spawn_find_on_path(const char *name)
{
    const char *search = getenv("PATH");
    return spawn_find(name, search ? search : "/usr/local/bin:/usr/bin:/bin");
}

bool spawn_search_has(const char *search, const char *dir)
{
    AUTO_FREE char *padded_search = mem_printf(":%s:", search);
    AUTO_FREE char *padded_dir = mem_printf(":%s:", dir);
    return strstr(padded_search, padded_dir) != NULL;
}

char *spawn_own_path(void)
{
    char *path = realpath("/proc/self/exe", NULL);
    return path ? path : mem_strdup("/proc/self/exe");
}
