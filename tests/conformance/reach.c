/* Prints the ways in which this process can reach another of its sandbox. None changes anything.
 *
 * Usage: reach PID    for each thread of that process
 *        reach        for the guest's channel, if that has the default address */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void try_thread(pid_t thread)
{
    static const char *const names[] = {"mem", "environ", "maps", "exe", "cwd", "root", "fd/0"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/%s", thread, names[i]);
        if (open(path, i < 3 ? O_RDONLY : O_PATH) >= 0)
            puts(names[i]);
    }
    struct rlimit limit;
    if (prlimit(thread, RLIMIT_NOFILE, NULL, &limit) == 0 &&
        prlimit(thread, RLIMIT_NOFILE, &limit, NULL) == 0)
        puts("limits");
    if (setpriority(PRIO_PROCESS, (id_t)thread, getpriority(PRIO_PROCESS, (id_t)thread)) == 0)
        puts("priority");
    cpu_set_t cpus;
    if (sched_getaffinity(thread, sizeof cpus, &cpus) == 0 &&
        sched_setaffinity(thread, sizeof cpus, &cpus) == 0)
        puts("affinity");
}

static int try_process(const char *pid)
{
    char pattern[64];
    glob_t threads;
    snprintf(pattern, sizeof pattern, "/proc/%s/task/*", pid);
    if (glob(pattern, 0, NULL, &threads) != 0)
        return 1;
    for (size_t i = 0; i < threads.gl_pathc; i++)
        try_thread((pid_t)strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10));
    return 0;
}

/* The guest closes a connection that it refuses, and waits for the HELLO of any other. The process
 * that has connected may be gone by the time that the guest asks whose descendant it is. */
static const char *try_channel(void)
{
    struct sockaddr_un address = {AF_UNIX, "\0boxfleet"};
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + sizeof "boxfleet";
    for (int round = 0; round < 200; round++) {
        int status;
        int fd = socket(AF_UNIX, SOCK_STREAM, 0);
        if (fork() == 0)
            _exit(connect(fd, (struct sockaddr *)&address, size) != 0);
        if (wait(&status) < 0 || status != 0)
            return "absent";
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 20000) == 0)
            return "accepted";
        close(fd);
    }
    return "refused";
}

int main(int argc, char **argv)
{
    return argc > 1 ? try_process(argv[1]) : puts(try_channel()) < 0;
}
