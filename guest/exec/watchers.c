#include "guest/exec/watchers.h"

#include <errno.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/base/fdpass.h"
#include "guest/fs/file/watcher.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define MAX_WATCHERS 16
#define IDLE_MS 600000
#define SWEEP_MS 1000

static struct slot {
    char id[17]; /* "" if it is free */
    int fds[WATCHER_FD_COUNT];
    int64_t expires_ms;
} slots[MAX_WATCHERS];

static int64_t next_sweep_ms;

bool watchers_are_needed(const json_object *file_request)
{
    return text_equal(js_str(file_request, "op"), "watch");
}

static void release(struct slot *slot)
{
    for (size_t i = 0; *slot->id && i < WATCHER_FD_COUNT; i++)
        fd_close(&slot->fds[i]);
    *slot = (struct slot){0};
}

static void sweep(void)
{
    for (struct slot *slot = slots; slot < slots + MAX_WATCHERS; slot++) {
        struct stat state;
        if (*slot->id && (slot->expires_ms < clock_ms() ||
                          (fstat(slot->fds[WATCHER_STATE], &state) == 0 && !state.st_size)))
            release(slot);
    }
    next_sweep_ms = clock_ms() + SWEEP_MS;
}

void watchers_sweep(void)
{
    if (clock_ms() >= next_sweep_ms)
        sweep();
}

static bool fill(struct slot *slot, struct error *err)
{
    release(slot);
    AUTO_FD int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify < 0 && errno == EMFILE)
        return error_set(err, ERROR_SANDBOX_FAILED,
                         "the host has no more inotify instances for the sandbox's user "
                         "(fs.inotify.max_user_instances): close other watches");
    int state = inotify < 0 ? -1 : fs_memory_file("watcher", bytes_of("{"));
    if (state < 0)
        return error_system(err, "starting a watch");
    *slot = (struct slot){.fds = {[WATCHER_INOTIFY] = fd_steal(&inotify), [WATCHER_STATE] = state}};
    token_make(slot->id, sizeof slot->id);
    return true;
}

/* A new watcher takes a free slot, or else that of the one that would expire first. */
static struct slot *find_or_make(const struct file_request *request, struct error *err)
{
    struct slot *oldest = slots;
    for (struct slot *slot = slots; slot < slots + MAX_WATCHERS; slot++) {
        if (*slot->id && text_equal(slot->id, request->watcher))
            return slot;
        if (slot->expires_ms < oldest->expires_ms)
            oldest = slot;
    }
    if (request->consume && request->watcher) {
        error_set(
            err, ERROR_NOT_FOUND,
            "the watch has ended: it was closed or unused for long, or its sandbox was replaced");
        return NULL;
    }
    return fill(oldest, err) ? oldest : NULL;
}

int watchers_lend(json_object *file_request, struct error *err)
{
    struct file_request request = file_request_read(file_request);
    sweep();
    struct slot *slot = find_or_make(&request, err);
    if (!slot)
        return -1;
    slot->expires_ms = clock_ms() + request.wait_ms + IDLE_MS;
    js_set_str(file_request, "watcher", slot->id);

    int ends[2] = {-1, -1};
    bool is_sent = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 &&
                   fdpass_send(ends[0], slot->fds, WATCHER_FD_COUNT);
    fd_close(&ends[0]);
    if (!is_sent) {
        error_system(err, "passing the watcher on");
        fd_close(&ends[1]);
    }
    return ends[1];
}
