#include "guest/exec/orphan_pipes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int pipes[256];
static size_t count;

static void close_pipe(size_t index)
{
    close(pipes[index]);
    count--;
    memmove(&pipes[index], &pipes[index + 1], (count - index) * sizeof *pipes);
}

/* False once the last writer has gone. */
static bool drain(int fd)
{
    char ignored[16384];
    ssize_t len = read(fd, ignored, sizeof ignored);
    return len > 0 || (len < 0 && errno == EAGAIN);
}

void orphan_pipes_adopt(int fd)
{
    if (!drain(fd)) {
        close(fd);
        return;
    }
    if (count == COUNT_OF(pipes))
        close_pipe(0);
    pipes[count++] = fd;
}

void orphan_pipes_watch(struct poller *poller)
{
    for (size_t i = 0; i < count; i++)
        poller_add(poller, pipes[i], POLLIN);
}

void orphan_pipes_serve(const struct poller *poller)
{
    for (size_t i = count; i-- > 0;)
        if (poller_is_ready(poller, pipes[i]) && !drain(pipes[i]))
            close_pipe(i);
}
