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
#include "lib/util/clock.h"
#include "lib/util/state.h"
#include "lib/util/text.h"

#define SHIM_TIMEOUT_MS 3000
#define MAX_ATTEMPTS 5
#define ATTEMPTS_THAT_KEEP_NAMED 3

/* The death of a shim can cause a new attempt, or reveal the program's state, at any time. */
#define AFTER_ATTEMPT (STATE_BIT(CHILD_IN_SHIM) | STATE_BIT(CHILD_OUT_OF_PIDS))
#define AFTER_SHIM_DEATH (AFTER_ATTEMPT | STATE_BIT(CHILD_ORPHANED) | STATE_BIT(CHILD_ENDED))

static const struct state states[] = {
    [CHILD_ENDED] = {"ended", AFTER_ATTEMPT},
    [CHILD_IN_SHIM] = {"in_shim", AFTER_SHIM_DEATH},
    [CHILD_OUT_OF_PIDS] = {"out_of_pids", AFTER_SHIM_DEATH | STATE_BIT(CHILD_RETRYING)},
    [CHILD_RETRYING] = {"retrying", AFTER_SHIM_DEATH},
    [CHILD_ORPHANED] = {"orphaned", STATE_BIT(CHILD_ENDED)},
};

static void set_state(struct supervised_child *child, enum child_state state)
{
    state_check_move(states, child->state, state);
    child->state = state;
}

static bool attempt_start(struct supervised_child *child, struct error *err)
{
    while (child->attempts++ < MAX_ATTEMPTS) {
        if (!child->shim.pid && !shim_fork(&child->shim, err)) {
            if (err->number != EAGAIN)
                return false;
            set_state(child, CHILD_OUT_OF_PIDS);
            return true;
        }
        if (shim_send_job(&child->shim, js_text(child->request), child->fds)) {
            set_state(child, CHILD_IN_SHIM);
            return true;
        }
        shim_release(&child->shim);
    }
    return error_set(err, ERROR_SANDBOX_FAILED,
                     "the command cannot be started: the profile's memory_mb or pids is too low, "
                     "or a process in the sandbox keeps killing the helper that starts it");
}

bool child_start(struct supervised_child *child, json_object *request, struct error *err)
{
    int64_t timeout_ms = exec_request_read(request).timeout_ms;
    child->kill_at_ms = timeout_ms ? clock_ms() + timeout_ms : INT64_MAX;
    child->attempts = child->kills = child->orphan = 0;
    child->request = json_object_get(request);
    if (child->fds[JOB_STDIN] < 0)
        return error_system(err, "preparing the command's input");
    if (!attempt_start(child, err))
        return false;
    child->oom_kills_at_start = oom_kills();
    return true;
}

void child_release_job(struct supervised_child *child)
{
    for (size_t i = 0; i < JOB_FD_COUNT; i++)
        fd_close(&child->fds[i]);
    js_cleanup(&child->request);
}

static void set_ended(struct supervised_child *child, int status, bool was_killed)
{
    set_state(child, CHILD_ENDED);
    child->status = status;
    child->was_killed = was_killed;
}

static void set_ended_without_shim(struct supervised_child *child, int status)
{
    storage_check();
    set_ended(child, status, child->kills && !WIFEXITED(status));
}

static void retry_start(struct supervised_child *child)
{
    struct error err;
    if (child->kills) {
        set_ended(child, W_EXITCODE(0, SIGKILL), true);
    } else if (!attempt_start(child, &err)) {
        dprintf(child->fds[JOB_STDERR], "boxfleet: %s\n", err.message);
        set_ended(child, W_EXITCODE(126, 0), false);
    }
}

static void kill_leftovers(struct supervised_child *child)
{
    AUTO_JS json_object *names = json_object_new_array();
    proctree_kill(child->attempts < ATTEMPTS_THAT_KEEP_NAMED, names);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        if (!i || !text_equal(js_str_at(names, i), js_str_at(names, i - 1)))
            buf_add_item(&list, js_str_at(names, i));
    if (list.len)
        dprintf(child->fds[JOB_STDERR],
                "boxfleet: the sandbox was at its limit of processes (pids), so what earlier jobs "
                "left running was killed: %s\n",
                buf_text(&list));
    set_state(child, CHILD_RETRYING);
}

static void on_shim_death(struct supervised_child *child)
{
    struct shim_page *page = child->shim.page;
    int pid = 0;
    bool never_started = atomic_compare_exchange_strong(&page->pid, &pid, -1);
    bool ended = page->ended;
    int status = page->status;
    shim_release(&child->shim);
    if (child->state == CHILD_ENDED)
        return;

    if (ended) {
        set_ended_without_shim(child, status);
    } else if (never_started) {
        retry_start(child);
    } else {
        child->orphan = pid;
        set_state(child, CHILD_ORPHANED);
    }
}

static void read_shim_report(struct supervised_child *child)
{
    char report;
    ssize_t len = recv(child->shim.socket, &report, 1, 0);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len <= 0) {
        on_shim_death(child);
        return;
    }
    if (report == SHIM_OUT_OF_PIDS)
        set_state(child, CHILD_OUT_OF_PIDS);
    else if (child->state != CHILD_ENDED)
        set_ended(child, child->shim.page->status, child->shim.page->stopped);
    if (report == SHIM_EXITING)
        shim_release(&child->shim);
}

void child_on_wait(struct supervised_child *child, pid_t pid, int status)
{
    pid_t shim = child->shim.pid;
    if (WIFSTOPPED(status)) {
        if (pid == shim)
            kill(pid, SIGCONT);
        return;
    }
    /* The program is the guest's child only if its shim has died. A report may precede that. */
    if (shim && (pid == shim || pid == child_pid(child))) {
        read_shim_report(child);
        if (child->shim.pid == shim)
            on_shim_death(child);
    }
    if (child->state == CHILD_ORPHANED && pid == child->orphan)
        set_ended_without_shim(child, status);
}

pid_t child_pid(const struct supervised_child *child)
{
    if (child->state == CHILD_ENDED)
        return 0;
    return child->shim.pid ? MAX(child->shim.page->pid, 0) : child->orphan;
}

void child_kill(struct supervised_child *child)
{
    child->kill_at_ms = clock_ms() + SHIM_TIMEOUT_MS;
    if (child->shim.pid && child->shim.page->is_flushing)
        return;
    pid_t pid = child->shim.pid ? child->shim.pid : child->orphan;
    if (child->shim.pid && !child->kills) {
        shim_stop_job(&child->shim);
    } else if (pid) { /* there is no shim, or it has not finished in time */
        proctree_kill_children(pid);
        kill(pid, SIGKILL);
    }
    child->kills++;
}

void child_terminate(struct supervised_child *child, int signal, int64_t timeout_ms)
{
    pid_t pid = child_pid(child);
    if (child->shim.pid)
        child->shim.page->kill_leftovers = true;
    if (pid)
        kill(-pid, signal);
    child->kill_at_ms = MIN(child->kill_at_ms, clock_ms() + (pid ? timeout_ms : 0));
}

struct exit_status child_exit_status(const struct supervised_child *child)
{
    bool saw_oom = !child->was_killed && oom_kills() > child->oom_kills_at_start;
    return (struct exit_status){
        .exit_code = WIFEXITED(child->status) ? WEXITSTATUS(child->status) : -1,
        .signal = WIFEXITED(child->status) ? -1 : WTERMSIG(child->status),
        .oom_killed = saw_oom && child->status != 0,
        .oom_seen = saw_oom && child->status == 0,
    };
}

void child_watch(const struct supervised_child *child, struct poller *poller)
{
    poller_add(poller, child->shim.socket, POLLIN);
    if (child->state == CHILD_OUT_OF_PIDS || child->state == CHILD_RETRYING)
        poller_wake_at(poller, 0);
    else if (child->state != CHILD_ENDED)
        poller_wake_at(poller, child->kill_at_ms);
}

void child_serve(struct supervised_child *child, const struct poller *poller)
{
    if (poller_is_ready(poller, child->shim.socket))
        read_shim_report(child);
    if (child->state != CHILD_ENDED && clock_ms() >= child->kill_at_ms)
        child_kill(child);
    if (child->state == CHILD_RETRYING)
        retry_start(child);
    else if (child->state == CHILD_OUT_OF_PIDS)
        kill_leftovers(child);
}
