#include "guest/loop.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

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
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

static void on_hello(const json_object *hello)
{
    fs_helper_set_retention(js_int(hello, "turn_retain_sec", 0));
    if (js_bool(hello, "proxy"))
        proxy_start();
    run_start();
}

static void on_open(const struct frame *frame)
{
    struct bytes raw;
    AUTO_JS json_object *request = frame_message(frame, &raw);
    struct error err;
    if (text_equal(js_str(request, "op"), "exec"))
        exec_open(frame->stream, request, raw);
    else if (text_equal(js_str(request, "op"), "process"))
        process_request_open(frame->stream, request, raw);
    else if (!fs_helper_open(frame->stream, request, &err))
        connection_reply_error(frame->stream, &err);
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
    /* A frame for a stream that has ended crossed its reply, and all ignore it. */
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
        run_on_child(pid, status);
        processes_on_child(pid, status);
        fs_helper_on_child(pid, status);
    }
}

/* Jobs inherit what the guest does about signals, so nothing is ignored. Blocking every signal
 * protects the guest's children from a job's `kill -1` too. */
static int take_signals(void)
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

/* With code 0, so that Kubernetes does not start it again. */
static _Noreturn void give_up(void)
{
    fputs("boxfleet-guest: no worker has been heard from for grace_sec\n", stderr);
    if (getpid() != 1)
        proctree_kill_all(getpid(), NULL);
    _exit(0);
}

bool loop_forever(int listener, const char *oom_counter, bool flushes, struct error *err)
{
    static const struct connection_events events = {on_hello, on_frame, on_disconnect};
    AUTO_FD int workspace = workspace_open(err);
    if (workspace < 0)
        return false;
    fd_close(&workspace);
    int kept[1 + OOM_FD_COUNT] = {listener};
    oom_start(oom_counter, kept + 1);
    fds_keep_only(kept, COUNT_OF(kept));
    if (!storage_start(flushes, err))
        return false;
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "boxfleet-guest");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    mallopt(M_MMAP_THRESHOLD, 128 * KIB); /* a fixed threshold, so that freed buffers go back */
    umask(022);

    int signals = take_signals();
    if (signals < 0)
        return error_system(err, "taking signals");
    connection_start(listener, &events);
    fs_helper_start();
    for (struct poller poller;;) {
        run_prepare();
        poller.count = 0;
        poller.wake_ms = connection_deadline_ms();
        poller_add(&poller, signals, POLLIN);
        connection_watch(&poller);
        run_watch(&poller);
        processes_watch(&poller);
        process_requests_watch(&poller);
        fs_helper_watch(&poller);
        proxy_watch(&poller);
        poller_wait(&poller);

        storage_exit_if_lost();
        connection_serve(&poller);
        if (clock_ms() >= connection_deadline_ms())
            give_up();
        if (poller_is_ready(&poller, signals))
            reap(signals);
        run_serve(&poller);
        exec_serve();
        processes_serve(&poller);
        process_requests_serve();
        fs_helper_serve(&poller);
        proxy_serve(&poller);
        connection_flush();
    }
}
