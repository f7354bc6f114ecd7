#include "guest/base/poller.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "guest/base/storage.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"

void poller_add(struct poller *poller, int fd, short events)
{
    if (fd >= 0 && poller->count < COUNT_OF(poller->fds))
        poller->fds[poller->count++] = (struct pollfd){.fd = fd, .events = events};
}

void poller_wake_at(struct poller *poller, int64_t ms)
{
    poller->wake_ms = MIN(poller->wake_ms, ms);
}

bool poller_is_ready(const struct poller *poller, int fd)
{
    for (size_t i = 0; fd >= 0 && i < poller->count; i++)
        if (poller->fds[i].fd == fd)
            return poller->fds[i].revents != 0;
    return false;
}

void poller_wait(struct poller *poller)
{
    int64_t wait_ms = poller->wake_ms - clock_ms();
    poll(poller->fds, poller->count, (int)MIN(MAX(wait_ms, 0), INT_MAX));
}

bool pipe_open(int ends[2], int own_end, struct error *err)
{
    return (pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[own_end], F_SETFL, O_NONBLOCK) == 0) ||
           error_system(err, "making a pipe");
}

void fds_keep_only(const int *kept, size_t count)
{
    int highest = MAX(STDERR_FILENO, storage_child_fd());
    for (size_t i = 0; i < count; i++)
        highest = MAX(highest, kept[i]);
    closefrom(highest + 1);
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++) {
        bool keep = fd == storage_child_fd();
        for (size_t i = 0; i < count; i++)
            keep |= kept[i] == fd;
        if (!keep)
            close(fd);
    }
}

bool workspace_reclaim(void)
{
    struct stat status;
    return stat(WORKSPACE, &status) == 0 && S_ISDIR(status.st_mode) &&
           ((status.st_mode & S_IRWXU) == S_IRWXU ||
            chmod(WORKSPACE, (status.st_mode & 07777) | S_IRWXU) == 0);
}

int workspace_open(struct error *err)
{
    workspace_reclaim();
    int fd = open(WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        error_system(err, "opening " WORKSPACE);
    return fd;
}

void reply_set_error(json_object *reply, const struct error *err)
{
    js_set_str(reply, "error", error_name(err->code));
    js_set_str(reply, "message", err->message);
}
