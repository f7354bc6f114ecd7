#include "guest/exec/supervised_child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/base/storage.h"
#include "guest/exec/oom.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define SHIM_TIMEOUT_MS 3000
#define MAX_ATTEMPTS 5

static bool give_to_shim(struct supervised_child *child, struct error *err)
{
    child->room = ROOM_ENOUGH;
    while (child->shims++ < MAX_ATTEMPTS) {
        if (!child->shim.pid && !shim_fork(&child->shim, err)) {
            child->room = err->number == EAGAIN ? ROOM_LACKING : ROOM_ENOUGH;
            return child->room == ROOM_LACKING;
        }
        if (shim_give(&child->shim, js_text(child->request), child->fds))
            return true;
        shim_release(&child->shim);
    }
    return error_set(err, ERROR_SANDBOX_FAILED,
                     "the command cannot be started: the profile's memory_mb or pids is too low, "
                     "or a process in the sandbox keeps killing the helper that starts it");
}

bool child_start(struct supervised_child *child, json_object *request, struct error *err)
{
    int64_t timeout_ms = js_int(request, "timeout_ms", 0);
    child->kill_at_ms = timeout_ms ? clock_ms() + timeout_ms : INT64_MAX;
    child->shims = child->kills = child->orphan = 0;
    child->request = json_object_get(request);
    if (child->fds[JOB_STDIN] < 0)
        return error_system(err, "preparing the command's input");
    if (!give_to_shim(child, err))
        return false;
    child->earlier_kills = oom_kills();
    child->is_running = true;
    return true;
}

void child_forget_job(struct supervised_child *child)
{
    for (size_t i = 0; i < JOB_FD_COUNT; i++)
        fd_close(&child->fds[i]);
    js_cleanup(&child->request);
}

static void note_end(struct supervised_child *child, int status, bool was_killed)
{
    child->is_running = false;
    child->status = status;
    child->was_killed = was_killed;
}

static void note_end_without_shim(struct supervised_child *child, int status)
{
    storage_check();
    note_end(child, status, child->kills && !WIFEXITED(status));
}

/* For a program that has not started. */
static void try_again(struct supervised_child *child)
{
    struct error err;
    child->room = ROOM_ENOUGH;
    if (child->kills) {
        note_end(child, W_EXITCODE(0, SIGKILL), true);
    } else if (!give_to_shim(child, &err)) {
        dprintf(child->fds[JOB_STDERR], "boxfleet: %s\n", err.message);
        note_end(child, W_EXITCODE(126, 0), false);
    }
}

/* The dead take up room until they are reaped, in the next turn of the loop. */
static void make_room(struct supervised_child *child)
{
    enum { TRIES_FOR_NAMED = 3 };
    AUTO_JS json_object *names = json_object_new_array();
    (child->shims < TRIES_FOR_NAMED ? proctree_kill_unnamed : proctree_kill_all)(getpid(), names);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        if (!i || !text_equal(js_str_at(names, i), js_str_at(names, i - 1)))
            buf_add_item(&list, js_str_at(names, i));
    if (list.len)
        dprintf(child->fds[JOB_STDERR],
                "boxfleet: the sandbox was at its limit of processes (pids), so what earlier jobs "
                "left running was killed: %s\n",
                buf_text(&list));
    child->room = ROOM_MADE;
}

static void on_shim_death(struct supervised_child *child)
{
    struct shim_page *page = child->shim.page;
    int pid = 0;
    bool never_started = atomic_compare_exchange_strong(&page->pid, &pid, -1);
    bool ended = page->ended;
    int status = page->status;
    shim_release(&child->shim);
    if (!child->is_running)
        return;

    if (ended)
        note_end_without_shim(child, status);
    else if (!never_started)
        child->orphan = pid;
    else
        try_again(child);
}

/* The verdict comes before the shim's exit, so it is looked for first. */
static void hear_shim(struct supervised_child *child)
{
    char verdict;
    ssize_t len = recv(child->shim.socket, &verdict, 1, 0);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len <= 0) {
        on_shim_death(child);
        return;
    }
    if (verdict == SHIM_FINDS_NO_ROOM)
        child->room = ROOM_LACKING;
    else if (child->is_running)
        note_end(child, child->shim.page->status, child->shim.page->stopped);
    if (verdict == SHIM_LEAVES)
        shim_release(&child->shim);
}

void child_on_child(struct supervised_child *child, pid_t pid, int status)
{
    if (WIFSTOPPED(status)) {
        if (pid == child->shim.pid)
            kill(pid, SIGCONT);
        return;
    }
    /* The program is the guest's child only if its shim has died. */
    if (child->shim.pid && (pid == child->shim.pid || pid == child_pid(child))) {
        hear_shim(child);
        if (child->shim.pid)
            on_shim_death(child);
    }
    if (child->is_running && pid == child->orphan)
        note_end_without_shim(child, status);
}

pid_t child_pid(const struct supervised_child *child)
{
    if (!child->is_running)
        return 0;
    return child->shim.pid ? MAX(child->shim.page->pid, 0) : child->orphan;
}

void child_kill(struct supervised_child *child)
{
    if (child->shim.pid && child->shim.page->is_flushing) {
        child->kill_at_ms = clock_ms() + SHIM_TIMEOUT_MS;
        return;
    }
    pid_t pid = child->shim.pid ? child->shim.pid : child->orphan;
    if (child->shim.pid && !child->kills) {
        shim_stop_job(&child->shim);
    } else if (pid) { /* there is no shim, or it has not managed in time */
        proctree_kill_children(pid);
        kill(pid, SIGKILL);
    }
    child->kills++;
    child->kill_at_ms = clock_ms() + SHIM_TIMEOUT_MS;
}

void child_end(struct supervised_child *child, int signal, int64_t timeout_ms)
{
    pid_t pid = child_pid(child);
    if (child->shim.pid)
        child->shim.page->sweep = true;
    if (pid)
        kill(-pid, signal);
    child->kill_at_ms = MIN(child->kill_at_ms, clock_ms() + (pid ? timeout_ms : 0));
}

void child_describe_end(const struct supervised_child *child, json_object *reply)
{
    if (WIFEXITED(child->status))
        js_set_int(reply, "exit_code", WEXITSTATUS(child->status));
    else
        js_set_int(reply, "signal", WTERMSIG(child->status));
    if (!child->was_killed && oom_kills() > child->earlier_kills)
        js_set_bool(reply, child->status ? "oom_killed" : "oom_seen", true);
}

void child_watch(const struct supervised_child *child, struct poller *poller)
{
    poller_add(poller, child->shim.socket, POLLIN);
    if (child->is_running)
        poller_wake_at(poller, child->room == ROOM_ENOUGH ? child->kill_at_ms : 0);
}

void child_serve(struct supervised_child *child, const struct poller *poller)
{
    if (poller_is_ready(poller, child->shim.socket))
        hear_shim(child);
    if (child->is_running && clock_ms() >= child->kill_at_ms)
        child_kill(child);
    if (child->room == ROOM_MADE)
        try_again(child);
    else if (child->room == ROOM_LACKING)
        make_room(child);
}
