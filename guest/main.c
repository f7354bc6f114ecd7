/* boxfleet-guest. guest.h has the design. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "guest/errand.h"
#include "guest/link.h"
#include "guest/run.h"
#include "proto/guest_fds.h"
#include "proto/text.h"

static _Noreturn void die(const char *why)
{
    fprintf(stderr, "boxfleet-guest: %s\n", why);
    _exit(1);
}

static void on_open(const struct frame *frame)
{
    struct bytes raw;
    AUTO_JS json_object *request = frame_message(frame, &raw);
    struct error err;
    bool opened = text_equal(js_str(request, "op"), "exec")
                      ? run_open(frame->stream, request, raw, &err)
                      : errand_open(frame->stream, request, &err);
    if (!opened)
        link_refuse(frame->stream, &err);
}

static void on_frame(const struct frame *frame)
{
    if (frame->type == FRAME_OPEN) {
        on_open(frame);
        return;
    }
    /* A frame for a stream that has ended crossed its reply, and both ignore it. */
    run_on_frame(frame);
    errand_on_frame(frame);
}

static void on_cut(void)
{
    run_on_cut();
    errand_on_cut();
}

static void reap(int signals)
{
    struct signalfd_siginfo seen[8];
    if (read(signals, seen, sizeof seen) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        run_on_child(pid, status);
        errand_on_child(pid, status);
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

static json_object *read_settings(void)
{
    char line[1024];
    ssize_t len = read(GUEST_FD_LIFELINE, line, sizeof line);
    return len > 0 ? js_parse((struct bytes){line, (size_t)len}) : NULL;
}

int main(void)
{
    static const struct link_events events = {on_frame, on_cut};
    if (getpid() != 1)
        die("a worker starts this program, as PID 1 of a sandbox");
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "boxfleet-guest");
    mallopt(M_MMAP_THRESHOLD, 128 * KIB); /* a fixed threshold, so that freed buffers go back */
    umask(022);
    closefrom(GUEST_FD_COUNT);

    int signals = take_signals();
    AUTO_JS json_object *settings = read_settings();
    if (signals < 0 || !js_str(settings, "secret"))
        die("no settings on the lifeline");
    const int64_t grace_ms = js_int(settings, "grace_ms", 0);
    link_start(GUEST_FD_LISTENER, js_str(settings, "secret"), &events);
    errand_start(js_int(settings, "turn_retain_sec", 0));
    run_start();
    fs_write_all(GUEST_FD_LIFELINE, bytes_of("ready\n"));

    for (struct poller poller;;) {
        poller.count = 0;
        poller.wake_ms = link_heard_ms() + grace_ms;
        poller_add(&poller, signals, POLLIN);
        poller_add(&poller, GUEST_FD_LIFELINE, POLLIN);
        link_watch(&poller);
        run_watch(&poller);
        errand_watch(&poller);
        poller_wait(&poller);

        if (poller_is_ready(&poller, GUEST_FD_LIFELINE))
            _exit(0);
        link_serve(&poller);
        if (clock_ms() >= link_heard_ms() + grace_ms)
            die("the worker has been silent for grace_sec");
        if (poller_is_ready(&poller, signals))
            reap(signals);
        run_serve(&poller);
        errand_serve(&poller, run_is_active());
        link_flush();
        run_prepare();
    }
}
