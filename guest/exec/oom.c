#include "guest/exec/oom.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int counter_fd = -1;
static int score_fd = -1;
static char own_score[16];

void oom_start(const char *counter, int fds[OOM_FD_COUNT])
{
    const char *paths[] = {counter ? counter : "", "/sys/fs/cgroup/memory.events",
                           "/sys/fs/cgroup/memory/memory.oom_control"};
    for (size_t i = 0; i < COUNT_OF(paths) && counter_fd < 0; i++)
        counter_fd = open(paths[i], O_RDONLY | O_CLOEXEC);
    score_fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (pread(score_fd, own_score, sizeof own_score - 1, 0) <= 0)
        *own_score = '\0';
    fds[0] = counter_fd;
    fds[1] = score_fd;
}

int64_t oom_kills(void)
{
    static const char label[] = "\noom_kill ";
    char text[512];
    ssize_t len = counter_fd < 0 ? 0 : pread(counter_fd, text, sizeof text - 1, 0);
    text[MAX(len, 0)] = '\0';
    const char *line = strstr(text, label);
    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

static bool set_score(const char *score)
{
    return *own_score && pwrite(score_fd, score, strlen(score), 0) > 0;
}

/* A child that is not dumpable cannot open its own score, so it inherits the guest's. */
pid_t oom_fork_victim(void)
{
    bool raised = set_score("1000");
    pid_t pid = fork();
    int cause = errno;
    if (pid != 0 && raised)
        set_score(own_score);
    errno = cause;
    return pid;
}
