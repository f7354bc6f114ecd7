#include "guest/loop.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/base/lock.h"
#include "guest/base/proctree.h"
#include "guest/base/storage.h"
#include "guest/exec/oom.h"
#include "guest/exec/orphan_pipes.h"
#include "guest/exec/process.h"
#include "guest/exec/run.h"
#include "guest/fs/fs_helper.h"
#include "guest/transport/connection.h"
#include "guest/transport/proxy.h"
#include "lib/util/clock.h"

static int64_t turn_retain_sec;

static void on_hello(const struct worker_hello *hello)
{
    turn_retain_sec = hello->turn_retain_sec;
    if (hello->proxy)
        proxy_start();
    shim_request_idle();
}

static void on_open(const struct frame *frame)
{
    struct bytes raw;
    AUTO_JS json_object *request = frame_message(frame, &raw);
    enum guest_op op = guest_op_of(request);
    if (op == GUEST_HALT)
        runs_cancel_commands();
    if (op == GUEST_EXEC)
        runs_open(frame->stream, request, raw);
    else
        fs_helper_open(frame->stream, request, turn_retain_sec);
}

static void on_frame(const struct frame *frame)
{
    if (frame->stream & TUNNEL_BIT) {
        proxy_on_frame(frame);
    } else if (frame->type == FRAME_OPEN) {
        on_open(frame);
    } else if (frame->type == FRAME_ACK) {
        runs_acknowledge(frame->payload);
    } else { /* a frame can cross the reply that ended its stream, and then both ignore it */
        runs_on_frame(frame);
        fs_helper_on_frame(frame);
    }
}

static void on_disconnect(void)
{
    proxy_on_disconnect();
    runs_on_disconnect();
    fs_helper_on_disconnect();
}

static void reap(int signals)
{
    struct signalfd_siginfo seen[8];
    if (read(signals, seen, sizeof seen) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        children_on_wait(pid, status);
        fs_helper_on_wait(pid, status);
    }
}

/* Jobs inherit signal dispositions, so none is set to SIG_IGN. Blocking every signal
 * protects the guest's children from a job's `kill -1` too. */
static int block_signals(void)
{
    sigset_t set;
    for (int number = 1; number < NSIG; number++)
        if (number != SIGSEGV && number != SIGBUS && number != SIGFPE)
            signal(number, SIG_DFL);
    sigfillset(&set);
    sigprocmask(SIG_SETMASK, &set, NULL);
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static struct job_activity job_activity(void)
{
    return (struct job_activity){.has_commands = children_have_commands(),
                                 .has_starting_process = children_have_starting_process(),
                                 .starts = children_starts()};
}

bool loop_forever(int listener, const char *oom_counter, bool flushes, struct error *err)
{
    static const struct connection_events events = {
        .on_hello = on_hello, .on_frame = on_frame, .on_disconnect = on_disconnect};
    AUTO_FD int workspace = workspace_open(err);
    if (workspace < 0)
        return false;
    fd_close(&workspace);
    proctree_init(children_name_of);
    int kept[1 + OOM_FD_COUNT] = {listener};
    oom_start(oom_counter, kept + 1);
    fds_keep_only(kept, COUNT_OF(kept));
    fds_raise_limit();
    if (!lock_init(err) || !storage_start(flushes, err) || !fs_helper_init(err))
        return false;
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "boxfleet-guest");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    mallopt(M_MMAP_THRESHOLD, 128 * KIB); /* fixed, so that freed buffers are unmapped */
    umask(022);

    int signals = block_signals();
    if (signals < 0)
        return error_system(err, "creating a signalfd");
    connection_start(listener, &events);
    for (struct poller poller;;) {
        shim_prefork();
        poller.count = 0;
        poller.wake_ms = connection_deadline_ms();
        poller_add(&poller, signals, POLLIN);
        connection_watch(&poller);
        children_watch(&poller);
        processes_watch(&poller);
        runs_watch(&poller);
        orphan_pipes_watch(&poller); /* after runs_watch, which may add some */
        fs_helper_watch(&poller, job_activity());
        proxy_watch(&poller);
        poller_wait(&poller);

        storage_exit_if_lost();
        connection_serve(&poller);
        if (clock_ms() >= connection_deadline_ms()) {
            fputs("boxfleet-guest: no worker has been heard from for grace_sec\n", stderr);
            proctree_exit_guest();
        }
        if (poller_is_ready(&poller, signals))
            reap(signals);
        children_serve(&poller);
        processes_serve(&poller);
        runs_serve(&poller);
        orphan_pipes_serve(&poller);
        fs_helper_serve(&poller, job_activity());
        proxy_serve(&poller);
        connection_flush();
    }
}
