#include "guest/loop.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/base/proctree.h"
#include "guest/base/storage.h"
#include "guest/exec/exec.h"
#include "guest/exec/oom.h"
#include "guest/exec/process.h"
#include "guest/exec/process_request.h"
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
    run_request_shim();
}

static void on_open(const struct frame *frame)
{
    struct bytes raw;
    AUTO_JS json_object *request = frame_message(frame, &raw);
    enum guest_op op = guest_op_of(request);
    if (op == GUEST_EXEC)
        exec_open(frame->stream, request, raw);
    else if (op == GUEST_PROCESS)
        process_request_open(frame->stream, request, raw);
    else
        fs_helper_open(frame->stream, request, turn_retain_sec);
}

static void on_frame(const struct frame *frame)
{
    if (frame->stream & TUNNEL_BIT) {
        proxy_on_frame(frame);
        return;
    }
    if (frame->type == FRAME_OPEN) {
        on_open(frame);
        return;
    }
    /* A frame can cross the reply that ended its stream. Then all of these ignore it. */
    exec_on_frame(frame);
    run_on_frame(frame);
    process_requests_on_frame(frame);
    fs_helper_on_frame(frame);
}

static void on_disconnect(void)
{
    proxy_on_disconnect();
    exec_on_disconnect();
    run_on_disconnect();
    process_requests_on_disconnect();
    fs_helper_on_disconnect();
}

static void reap(int signals)
{
    struct signalfd_siginfo seen[8];
    if (read(signals, seen, sizeof seen) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        run_on_wait(pid, status);
        processes_on_wait(pid, status);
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

bool loop_forever(int listener, const char *oom_counter, bool flushes, struct error *err)
{
    static const struct connection_events events = {
        .on_hello = on_hello, .on_frame = on_frame, .on_disconnect = on_disconnect};
    AUTO_FD int workspace = workspace_open(err);
    if (workspace < 0)
        return false;
    fd_close(&workspace);
    proctree_init(process_name_of);
    int kept[1 + OOM_FD_COUNT] = {listener};
    oom_start(oom_counter, kept + 1);
    fds_keep_only(kept, COUNT_OF(kept));
    if (!storage_start(flushes, err))
        return false;
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "boxfleet-guest");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    mallopt(M_MMAP_THRESHOLD,
            128 * KIB); /* a fixed threshold, so that freed buffers are unmapped */
    umask(022);

    int signals = block_signals();
    if (signals < 0)
        return error_system(err, "creating a signalfd");
    connection_start(listener, &events);
    for (struct poller poller;;) {
        run_prefork_shim();
        poller.count = 0;
        poller.wake_ms = connection_deadline_ms();
        poller_add(&poller, signals, POLLIN);
        connection_watch(&poller);
        run_watch(&poller);
        processes_watch(&poller);
        process_requests_watch(&poller);
        fs_helper_watch(&poller, processes_are_starting());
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
        run_serve(&poller);
        exec_serve();
        processes_serve(&poller);
        process_requests_serve();
        fs_helper_serve(&poller, processes_are_starting());
        proxy_serve(&poller);
        connection_flush();
    }
}
