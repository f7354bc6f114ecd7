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

#define KEEPER_TIMEOUT_MS 3000
#define MAX_KEEPERS 5

static bool give_to_keeper(struct ward *ward, struct error *err)
{
    ward->room = ROOM_ENOUGH;
    while (ward->keepers++ < MAX_KEEPERS) {
        if (!ward->keeper.pid && !keeper_fork(&ward->keeper, err)) {
            ward->room = err->number == EAGAIN ? ROOM_LACKING : ROOM_ENOUGH;
            return ward->room == ROOM_LACKING;
        }
        if (keeper_give(&ward->keeper, js_text(ward->request), ward->fds))
            return true;
        keeper_release(&ward->keeper);
    }
    return error_set(err, ERROR_SANDBOX_FAILED,
                     "the command cannot be started: the profile's memory_mb or pids is too low, "
                     "or a process in the sandbox keeps killing the helper that starts it");
}

bool ward_start(struct ward *ward, json_object *request, struct error *err)
{
    int64_t timeout_ms = js_int(request, "timeout_ms", 0);
    ward->kill_at_ms = timeout_ms ? clock_ms() + timeout_ms : INT64_MAX;
    ward->keepers = ward->kills = ward->orphan = 0;
    ward->request = json_object_get(request);
    if (ward->fds[JOB_STDIN] < 0)
        return error_system(err, "preparing the command's input");
    if (!give_to_keeper(ward, err))
        return false;
    ward->earlier_kills = oom_kills();
    ward->is_running = true;
    return true;
}

void ward_forget_job(struct ward *ward)
{
    for (size_t i = 0; i < JOB_FD_COUNT; i++)
        fd_close(&ward->fds[i]);
    js_cleanup(&ward->request);
}

static void note_end(struct ward *ward, int status, bool was_killed)
{
    ward->is_running = false;
    ward->status = status;
    ward->was_killed = was_killed;
}

static void note_end_without_keeper(struct ward *ward, int status)
{
    storage_check();
    note_end(ward, status, ward->kills && !WIFEXITED(status));
}

/* For a program that has not started. */
static void try_again(struct ward *ward)
{
    struct error err;
    ward->room = ROOM_ENOUGH;
    if (ward->kills) {
        note_end(ward, W_EXITCODE(0, SIGKILL), true);
    } else if (!give_to_keeper(ward, &err)) {
        dprintf(ward->fds[JOB_STDERR], "boxfleet: %s\n", err.message);
        note_end(ward, W_EXITCODE(126, 0), false);
    }
}

/* The dead take up room until they are reaped, in the next turn of the loop. */
static void make_room(struct ward *ward)
{
    enum { TRIES_FOR_NAMED = 3 };
    AUTO_JS json_object *names = json_object_new_array();
    (ward->keepers < TRIES_FOR_NAMED ? kin_kill_unnamed : kin_kill_all)(getpid(), names);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(names); i++)
        if (!i || !text_equal(js_str_at(names, i), js_str_at(names, i - 1)))
            buf_add_item(&list, js_str_at(names, i));
    if (list.len)
        dprintf(ward->fds[JOB_STDERR],
                "boxfleet: the sandbox was at its limit of processes (pids), so what earlier jobs "
                "left running was killed: %s\n",
                buf_text(&list));
    ward->room = ROOM_MADE;
}

static void on_keeper_death(struct ward *ward)
{
    struct keeper_page *page = ward->keeper.page;
    int pid = 0;
    bool never_started = atomic_compare_exchange_strong(&page->pid, &pid, -1);
    bool ended = page->ended;
    int status = page->status;
    keeper_release(&ward->keeper);
    if (!ward->is_running)
        return;

    if (ended)
        note_end_without_keeper(ward, status);
    else if (!never_started)
        ward->orphan = pid;
    else
        try_again(ward);
}

/* The verdict comes before the keeper's exit, so it is looked for first. */
static void hear_keeper(struct ward *ward)
{
    char verdict;
    ssize_t len = recv(ward->keeper.socket, &verdict, 1, 0);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len <= 0) {
        on_keeper_death(ward);
        return;
    }
    if (verdict == KEEPER_FINDS_NO_ROOM)
        ward->room = ROOM_LACKING;
    else if (ward->is_running)
        note_end(ward, ward->keeper.page->status, ward->keeper.page->stopped);
    if (verdict == KEEPER_LEAVES)
        keeper_release(&ward->keeper);
}

void ward_on_child(struct ward *ward, pid_t pid, int status)
{
    if (WIFSTOPPED(status)) {
        if (pid == ward->keeper.pid)
            kill(pid, SIGCONT);
        return;
    }
    /* The program is the guest's child only if its keeper has died. */
    if (ward->keeper.pid && (pid == ward->keeper.pid || pid == ward_pid(ward))) {
        hear_keeper(ward);
        if (ward->keeper.pid)
            on_keeper_death(ward);
    }
    if (ward->is_running && pid == ward->orphan)
        note_end_without_keeper(ward, status);
}

pid_t ward_pid(const struct ward *ward)
{
    if (!ward->is_running)
        return 0;
    return ward->keeper.pid ? MAX(ward->keeper.page->pid, 0) : ward->orphan;
}

void ward_kill(struct ward *ward)
{
    if (ward->keeper.pid && ward->keeper.page->is_flushing) {
        ward->kill_at_ms = clock_ms() + KEEPER_TIMEOUT_MS;
        return;
    }
    pid_t pid = ward->keeper.pid ? ward->keeper.pid : ward->orphan;
    if (ward->keeper.pid && !ward->kills) {
        keeper_stop_job(&ward->keeper);
    } else if (pid) { /* there is no keeper, or it has not managed in time */
        kin_kill(pid);
        kill(pid, SIGKILL);
    }
    ward->kills++;
    ward->kill_at_ms = clock_ms() + KEEPER_TIMEOUT_MS;
}

void ward_end(struct ward *ward, int signal, int64_t timeout_ms)
{
    pid_t pid = ward_pid(ward);
    if (ward->keeper.pid)
        ward->keeper.page->sweep = true;
    if (pid)
        kill(-pid, signal);
    ward->kill_at_ms = MIN(ward->kill_at_ms, clock_ms() + (pid ? timeout_ms : 0));
}

void ward_describe_end(const struct ward *ward, json_object *reply)
{
    if (WIFEXITED(ward->status))
        js_set_int(reply, "exit_code", WEXITSTATUS(ward->status));
    else
        js_set_int(reply, "signal", WTERMSIG(ward->status));
    if (!ward->was_killed && oom_kills() > ward->earlier_kills)
        js_set_bool(reply, ward->status ? "oom_killed" : "oom_seen", true);
}

void ward_watch(const struct ward *ward, struct poller *poller)
{
    poller_add(poller, ward->keeper.socket, POLLIN);
    if (ward->is_running)
        poller_wake_at(poller, ward->room == ROOM_ENOUGH ? ward->kill_at_ms : 0);
}

void ward_serve(struct ward *ward, const struct poller *poller)
{
    if (poller_is_ready(poller, ward->keeper.socket))
        hear_keeper(ward);
    if (ward->is_running && clock_ms() >= ward->kill_at_ms)
        ward_kill(ward);
    if (ward->room == ROOM_MADE)
        try_again(ward);
    else if (ward->room == ROOM_LACKING)
        make_room(ward);
}
