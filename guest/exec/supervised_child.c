#include "guest/exec/supervised_child.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/base/storage.h"
#include "guest/base/writers.h"
#include "guest/exec/children.h"
#include "guest/exec/defaults.h"
#include "guest/exec/leftovers.h"
#include "guest/exec/limit_hits.h"
#include "guest/exec/oom.h"
#include "guest/fs/file/file.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"

#define SHIM_TIMEOUT_MS 3000
#define MAX_ATTEMPTS 5
#define PIDS_RETRY_MS 50 /* after an attempt that found no pids */
#define PIDS_POLL_MS 2   /* while another child's attempt is in progress */

/* The death of a shim can cause a new attempt, or reveal the program's state, at any time. */
#define AFTER_ATTEMPT (STATE_BIT(CHILD_IN_SHIM) | STATE_BIT(CHILD_OUT_OF_PIDS))
#define AFTER_SHIM_DEATH (AFTER_ATTEMPT | STATE_BIT(CHILD_ORPHANED) | STATE_BIT(CHILD_ENDED))

static const struct state states[] = {
    [CHILD_ENDED] = {"ended", AFTER_ATTEMPT},
    [CHILD_IN_SHIM] = {"in_shim", AFTER_SHIM_DEATH},
    [CHILD_OUT_OF_PIDS] = {"out_of_pids",
                           AFTER_SHIM_DEATH | STATE_BIT(CHILD_RETRYING) | STATE_BIT(CHILD_WAITING)},
    [CHILD_RETRYING] = {"retrying", AFTER_SHIM_DEATH},
    [CHILD_WAITING] = {"waiting", AFTER_ATTEMPT | STATE_BIT(CHILD_ENDED)},
    [CHILD_ORPHANED] = {"orphaned", STATE_BIT(CHILD_ENDED)},
};

static int64_t pids_retry_ms; /* no waiting child tries again before this time */

pid_t child_pid(const struct supervised_child *child)
{
    if (child->state == CHILD_ENDED)
        return 0;
    return child->shim.pid ? MAX(child->shim.page->pid, 0) : child->orphan;
}

/* The kernel counts OOM kills for the whole sandbox. This runs before each change of state, so the
 * same children have been running since the previous call. */
static void attribute_oom_kills(void)
{
    static int64_t attributed;
    int64_t kills = oom_kills();
    CHILDREN_EACH (child) {
        if (kills <= attributed || child->state == CHILD_WAITING)
            continue;
        if (children_have_other_command(child))
            child->saw_shared_oom = true;
        else
            child->saw_own_oom = true;
    }
    attributed = kills;
}

static void set_state(struct supervised_child *child, enum child_state state)
{
    state_check_move(states, child->state, state);
    attribute_oom_kills();
    if (child->state == CHILD_ENDED)
        TAILQ_INSERT_TAIL(&children, child, link);
    else if (state == CHILD_ENDED)
        TAILQ_REMOVE(&children, child, link);
    child->state = state;
    CHILDREN_EACH (other)
        other->is_contended = other->is_contended || other != child;
}

static bool attempt_start(struct supervised_child *child, struct error *err)
{
    child->is_contended = false;
    while (child->attempts++ < MAX_ATTEMPTS) {
        if (!child->shim.pid && !shim_acquire(&child->shim, err)) {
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
    struct exec_request fields = exec_request_read(request);
    child->kill_at_ms = fields.timeout_ms ? clock_ms() + fields.timeout_ms : INT64_MAX;
    child->name = fields.process;
    child->request = json_object_get(request);
    if (child->fds[JOB_STDIN] < 0)
        return error_system(err, "preparing the command's input");
    if (child->name) /* it keeps the idle shim for long */
        shim_request_idle();
    if (!fields.file)
        defaults_refresh();
    child->refused_pids = limit_hits_pids();
    child->is_writer = !fields.file || file_may_write(fields.file);
    if (child->is_writer)
        writers_add(fields.file ? WRITER_FILE_JOB : WRITER_PROGRAM);
    bool has_started = attempt_start(child, err);
    if (child->is_writer && !has_started)
        writers_remove(false);
    return has_started;
}

void child_release(struct supervised_child *child)
{
    assert(child->state == CHILD_ENDED);
    for (size_t i = 0; i < JOB_FD_COUNT; i++)
        fd_close(&child->fds[i]);
    js_cleanup(&child->request);
}

void child_begin_writing(struct supervised_child *child)
{
    if (!child->is_writer)
        writers_add(WRITER_PROGRAM);
    child->is_writer = true;
}

void child_end_writing(struct supervised_child *child, bool has_leftovers)
{
    if (child->is_writer && child->state != CHILD_ENDED)
        writers_remove(has_leftovers);
    child->is_writer = false;
}

void child_check_storage(struct supervised_child *child)
{
    child->is_checking_storage = child->state == CHILD_IN_SHIM;
    if (child->is_checking_storage)
        shim_request_check(&child->shim);
    else
        storage_check();
}

/* An OOM kill beside other commands counts only for a program that SIGKILL seems to have ended. */
static void set_ended(struct supervised_child *child, int status, bool was_killed)
{
    if (child->is_writer)
        writers_remove(child->has_leftovers);
    child->is_checking_storage = false;
    child->session = child_pid(child);
    set_state(child, CHILD_ENDED);
    bool got_sigkill = status == W_EXITCODE(0, SIGKILL) || status == W_EXITCODE(128 + SIGKILL, 0);
    bool saw_oom = !was_killed && (child->saw_own_oom || (child->saw_shared_oom && got_sigkill));
    child->was_killed = was_killed;
    child->exit = (struct exit_status){
        .exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
        .signal = WIFEXITED(status) ? -1 : WTERMSIG(status),
        .oom_killed = saw_oom && status != 0,
        .oom_seen = saw_oom && status == 0,
        .hit_pids = limit_hits_pids() > child->refused_pids,
        .hit_memory = saw_oom || child->saw_own_oom || (was_killed && child->was_short_of_memory),
        .hit_disk = child->is_writer && limit_hits_disk(),
    };
    shim_request_idle();
}

static void set_ended_without_shim(struct supervised_child *child, int status)
{
    storage_check();
    child->has_leftovers = true;
    set_ended(child, status, child->kills && !WIFEXITED(status));
}

static void retry_start(struct supervised_child *child)
{
    struct error err;
    if (child->kills) {
        shim_release(&child->shim);
        set_ended(child, W_EXITCODE(0, SIGKILL), true);
    } else if (!attempt_start(child, &err)) {
        dprintf(child->fds[JOB_STDERR], "boxfleet: %s\n", err.message);
        shim_release(&child->shim);
        set_ended(child, W_EXITCODE(126, 0), false);
    }
}

static void wait_for_pids(struct supervised_child *child)
{
    shim_release(&child->shim);
    child->attempts = 0;
    pids_retry_ms = clock_ms() + PIDS_RETRY_MS;
    set_state(child, CHILD_WAITING);
}

static void on_shim_death(struct supervised_child *child)
{
    struct shim_page *page = child->shim.page;
    int pid = 0;
    bool never_started = atomic_compare_exchange_strong(&page->pid, &pid, -1);
    bool ended = page->ended;
    int status = page->status;
    shim_release(&child->shim);
    if (ended) {
        set_ended_without_shim(child, status);
    } else if (never_started) {
        retry_start(child);
    } else {
        child->orphan = pid;
        set_state(child, CHILD_ORPHANED);
        if (child->is_checking_storage)
            child_check_storage(child);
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
    if (report == SHIM_CHECKED) {
        child->is_checking_storage = false;
        return;
    }
    if (report == SHIM_OUT_OF_PIDS) {
        set_state(child, CHILD_OUT_OF_PIDS);
        return;
    }
    child->has_leftovers = report != SHIM_REUSABLE;
    set_ended(child, child->shim.page->status, child->shim.page->stopped);
    if (report == SHIM_REUSABLE)
        shim_recycle(&child->shim);
    else
        shim_release(&child->shim);
}

static void child_on_wait(struct supervised_child *child, pid_t pid, int status)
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

void children_on_wait(pid_t pid, int status)
{
    CHILDREN_EACH (child)
        child_on_wait(child, pid, status);
    shim_on_wait(pid, status);
}

void child_kill(struct supervised_child *child)
{
    if (!child->kills && clock_ms() >= child->kill_at_ms)
        child->was_short_of_memory = limit_hits_memory();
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

void child_signal(const struct supervised_child *child, int signal)
{
    pid_t pid = child_pid(child);
    if (pid)
        kill(-pid, signal);
}

void child_terminate(struct supervised_child *child, int signal, int64_t timeout_ms)
{
    pid_t pid = child_pid(child);
    if (child->shim.pid)
        child->shim.page->kill_leftovers = true;
    child_signal(child, signal);
    child->kill_at_ms = MIN(child->kill_at_ms, clock_ms() + (pid ? timeout_ms : 0));
}

/* A pid is not reused while a session has it as its id, so a live process with it is a stranger. */
void child_kill_session(struct supervised_child *child)
{
    if (child->session && kill(child->session, 0) != 0 && errno == ESRCH)
        proctree_kill_children(child->session);
    child->session = 0;
}

void children_watch(struct poller *poller)
{
    CHILDREN_EACH (child) {
        poller_add(poller, child->shim.socket, POLLIN);
        poller_wake_at(poller, child->kill_at_ms);
        if (child->state == CHILD_OUT_OF_PIDS || child->state == CHILD_RETRYING)
            poller_wake_at(poller, 0);
        else if (child->state == CHILD_WAITING)
            poller_wake_at(poller, MAX(pids_retry_ms, clock_ms() + PIDS_POLL_MS));
    }
}

/* Waiting children try one at a time, oldest first, or their shims would use up the free pids. */
static bool is_turn_of(const struct supervised_child *child)
{
    return clock_ms() >= pids_retry_ms && !children_have_attempt(child);
}

static void child_serve(struct supervised_child *child, const struct poller *poller)
{
    if (poller_is_ready(poller, child->shim.socket))
        read_shim_report(child);
    if (child->state != CHILD_ENDED && clock_ms() >= child->kill_at_ms)
        child_kill(child);
    bool is_killed_unstarted =
        child->kills && (child->state == CHILD_WAITING || child->state == CHILD_OUT_OF_PIDS);
    if (is_killed_unstarted || child->state == CHILD_RETRYING ||
        (child->state == CHILD_WAITING && is_turn_of(child)))
        retry_start(child);
    else if (child->state == CHILD_OUT_OF_PIDS && leftovers_kill_if_to_blame(child))
        set_state(child, CHILD_RETRYING);
    else if (child->state == CHILD_OUT_OF_PIDS)
        wait_for_pids(child);
}

void children_serve(const struct poller *poller)
{
    CHILDREN_EACH (child)
        child_serve(child, poller);
}
