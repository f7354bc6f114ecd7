#include "guest/run.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "guest/capture.h"
#include "guest/keeper.h"
#include "guest/link.h"
#include "guest/preflight.h"
#include "guest/strays.h"
#include "proto/text.h"

#define STREAM_MOST (64 * MIB)
#define KEEPER_PATIENCE_MS 3000
#define MOST_KEEPERS 5

struct output {
    int pipe;
    size_t left; /* while draining: what the pipe held when the program ended */
    struct capture capture;
};

static struct run {
    enum { NONE, RUNNING, DRAINING } state;
    char *id;
    uint32_t stream; /* 0 while no worker waits */

    int fds[JOB_FD_COUNT]; /* kept until the end, in case another keeper must have them */
    struct output outputs[2];
    int keepers;
    pid_t orphan; /* the program, once its keeper is dead */
    int status;

    int64_t started_us;
    int64_t deadline_ms;
    const char *stopping; /* "timed_out" or "cancelled" */
    bool stopped;

    bool streaming;
    bool stream_is_cut;
    size_t credit;
    int64_t streamed;

    json_object *reply;
    struct buf reply_raw;
} run;

static struct keeper keeper = {.socket = -1};
static bool keeper_wanted;

void run_start(void)
{
    keeper_wanted = true;
}

void run_prepare(void)
{
    struct error ignored; /* the job that needs it will try again, and report it */
    if (keeper_wanted && !keeper.pid && run.state == NONE)
        keeper_fork(&keeper, &ignored);
    keeper_wanted = false;
}

bool run_is_active(void)
{
    return run.state != NONE;
}

static void send_reply(void)
{
    if (run.stream_is_cut)
        js_set_bool(run.reply, "stream_is_cut", true);
    if (run.stream)
        frame_write_message(link_output(), FRAME_REPLY, run.stream, run.reply,
                            buf_bytes(&run.reply_raw));
    run.stream = 0;
}

static void close_job_fds(void)
{
    for (size_t i = 0; i < JOB_FD_COUNT; i++)
        fd_close(&run.fds[i]);
}

static void finish(void)
{
    run.reply = json_object_new_object();
    if (run.stopped)
        js_set_str(run.reply, "stopped", run.stopping);
    if (WIFEXITED(run.status))
        js_set_int(run.reply, "exit_code", WEXITSTATUS(run.status));
    else
        js_set_int(run.reply, "signal", WTERMSIG(run.status));
    js_set_int(run.reply, "ran_us", clock_us() - run.started_us);
    for (size_t i = 0; i < 2; i++)
        capture_finish(&run.outputs[i].capture, run.reply, &run.reply_raw);
    run.state = NONE;
    send_reply();
    link_flush();

    close_job_fds();
    for (size_t i = 0; i < 2; i++)
        strays_adopt(fd_steal(&run.outputs[i].pipe));
    keeper_wanted = true;
}

/* What is written after this moment comes from the background, and is no part of the result. */
static void on_program_end(int status)
{
    run.state = DRAINING;
    run.status = status;
    for (size_t i = 0; i < 2; i++) {
        int waiting = 0;
        ioctl(run.outputs[i].pipe, FIONREAD, &waiting);
        run.outputs[i].left = (size_t)waiting;
    }
}

static bool give_to_keeper(struct error *err)
{
    while (run.keepers++ < MOST_KEEPERS) {
        if (!keeper.pid && !keeper_fork(&keeper, err))
            return false;
        lseek(run.fds[JOB_REQUEST], 0, SEEK_SET);
        if (keeper_give(&keeper, run.fds))
            return true;
        keeper_release(&keeper);
    }
    return error_set(err, ERROR_SANDBOX_FAILED,
                     "a process in the sandbox keeps killing the helper that starts commands");
}

static void on_keeper_death(void)
{
    struct keeper_page *page = keeper.page;
    int pid = 0;
    bool never_started = atomic_compare_exchange_strong(&page->pid, &pid, -1);
    bool ended = page->ended;
    int status = page->status;
    keeper_release(&keeper);
    if (run.state != RUNNING)
        return;

    struct error err;
    run.stopped = run.stopping && (!ended || !WIFEXITED(status));
    if (ended) {
        on_program_end(status);
    } else if (!never_started) {
        run.orphan = pid;
    } else if (run.stopping) {
        on_program_end(W_EXITCODE(0, SIGKILL));
    } else if (!give_to_keeper(&err)) {
        capture_add(&run.outputs[1].capture, bytes_of(err.message));
        on_program_end(W_EXITCODE(126, 0));
    }
}

/* The verdict comes before the keeper's exit, so it is looked for first. */
static void hear_keeper(void)
{
    char verdict;
    ssize_t len = recv(keeper.socket, &verdict, 1, 0);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len <= 0) {
        on_keeper_death();
        return;
    }
    if (run.state == RUNNING) {
        run.stopped = keeper.page->stopped;
        on_program_end(keeper.page->status);
    }
    if (verdict == KEEPER_LEAVES)
        keeper_release(&keeper);
}

void run_on_child(pid_t pid, int status)
{
    if (WIFSTOPPED(status)) {
        if (pid == keeper.pid)
            kill(pid, SIGCONT);
        return;
    }
    /* The program is the guest's child only if its keeper has died. */
    if (keeper.pid && (pid == keeper.pid || (run.state == RUNNING && pid == keeper.page->pid))) {
        hear_keeper();
        if (keeper.pid)
            on_keeper_death();
    }
    if (run.state == RUNNING && pid == run.orphan) {
        run.stopped = run.stopping && !WIFEXITED(status);
        on_program_end(status);
    }
}

static void stop(const char *why)
{
    if (run.stopping && keeper.pid) { /* it has not managed in time */
        kill_kin(keeper.pid);
        kill(keeper.pid, SIGKILL);
    } else if (keeper.pid) {
        keeper_stop_job(&keeper);
    } else if (run.orphan) {
        kill_kin(run.orphan);
        kill(run.orphan, SIGKILL);
    }
    run.stopping = run.stopping ? run.stopping : why;
    run.deadline_ms = clock_ms() + KEEPER_PATIENCE_MS;
}

static bool make_fds(json_object *request, struct bytes input, struct error *err)
{
    for (int i = 0; i < 2; i++) {
        int ends[2];
        if (!pipe_open(ends, 0, err))
            return false;
        run.outputs[i].pipe = ends[0];
        run.fds[JOB_STDOUT + i] = ends[1];
    }
    run.fds[JOB_STDIN] =
        input.len ? fs_memory_file("stdin", input) : open("/dev/null", O_RDONLY | O_CLOEXEC);
    run.fds[JOB_REQUEST] = fs_memory_file("request", js_text(request));
    return (run.fds[JOB_STDIN] >= 0 && run.fds[JOB_REQUEST] >= 0) ||
           error_system(err, "preparing the command's input");
}

static bool begin(uint32_t stream, json_object *request, struct bytes input, struct error *err)
{
    free(run.id);
    json_object_put(run.reply);
    buf_free(&run.reply_raw);
    run = (struct run){
        .stream = stream,
        .fds = {-1, -1, -1, -1},
        .outputs = {{.pipe = -1}, {.pipe = -1}},
        .started_us = clock_us(),
        .deadline_ms = clock_ms() + js_int(request, "timeout_ms", 0),
        .streaming = js_bool(request, "stream"),
        .credit = STREAM_WINDOW,
    };
    size_t limit = (size_t)js_int(request, "limit", 0);
    capture_init(&run.outputs[0].capture, "stdout", limit);
    capture_init(&run.outputs[1].capture, "stderr", limit);
    if (!make_fds(request, input, err) || !give_to_keeper(err)) {
        close_job_fds();
        fd_close(&run.outputs[0].pipe);
        fd_close(&run.outputs[1].pipe);
        return false;
    }
    run.id = mem_strdup(js_str_or(request, "run", ""));
    run.state = RUNNING;
    return true;
}

bool run_open(uint32_t stream, json_object *request, struct bytes input, struct error *err)
{
    if (run.id && text_equal(run.id, js_str(request, "run"))) {
        run.stream = stream;
        run.stream_is_cut = js_bool(request, "stream"); /* frames may have died with the channel */
        if (run.state == NONE)
            send_reply();
        return true;
    }
    if (run.state != NONE)
        return error_set(err, ERROR_SANDBOX_FAILED, "an earlier command is still running");

    AUTO_JS json_object *needs = json_object_new_object();
    if (!preflight(request, needs, err))
        return false;
    if (!js_len(needs))
        return begin(stream, request, input, err);
    frame_write_message(link_output(), FRAME_REPLY, stream, needs, bytes_of(""));
    return true;
}

void run_on_frame(const struct frame *frame)
{
    if (frame->stream != run.stream)
        return;
    if (frame->type == FRAME_CREDIT)
        run.credit += frame_credit(frame);
    else if (frame->type == FRAME_CANCEL && run.state == RUNNING && !run.stopping)
        stop("cancelled");
}

void run_on_cut(void)
{
    run.stream = 0;
    run.streaming = false;
}

/* A command whose stream has no credit blocks on its full pipe, as it would on a slow terminal. */
static size_t room_for(const struct output *output)
{
    size_t room = run.state == DRAINING ? output->left : SIZE_MAX;
    return run.streaming ? MIN(room, run.credit) : room;
}

static void read_output(struct output *output, enum frame_type type)
{
    char block[65536];
    ssize_t len = read(output->pipe, block, MIN(sizeof block, room_for(output)));
    if (len <= 0) {
        output->left = 0; /* a job has read from its own pipe */
        return;
    }
    struct bytes data = {block, (size_t)len};
    capture_add(&output->capture, data);
    if (run.state == DRAINING)
        output->left -= data.len;
    if (!run.streaming)
        return;
    if ((int64_t)data.len > STREAM_MOST - run.streamed) {
        data.len = (size_t)(STREAM_MOST - run.streamed);
        run.streaming = false;
        run.stream_is_cut = true;
    }
    frame_write(link_output(), type, run.stream, data);
    run.credit -= data.len;
    run.streamed += (int64_t)data.len;
}

void run_watch(struct poller *poller)
{
    poller_add(poller, keeper.socket, POLLIN);
    if (run.state == RUNNING)
        poller_wake_at(poller, run.deadline_ms);
    for (size_t i = 0; run.state != NONE && i < 2; i++) {
        if (room_for(&run.outputs[i]) && run.state == DRAINING)
            poller_wake_at(poller, 0);
        else if (room_for(&run.outputs[i]))
            poller_add(poller, run.outputs[i].pipe, POLLIN);
    }
    strays_watch(poller);
}

void run_serve(const struct poller *poller)
{
    if (poller_is_ready(poller, keeper.socket))
        hear_keeper();
    if (run.state == RUNNING && clock_ms() >= run.deadline_ms)
        stop("timed_out");
    for (size_t i = 0; run.state != NONE && i < 2; i++) {
        struct output *output = &run.outputs[i];
        if (room_for(output) && (run.state == DRAINING || poller_is_ready(poller, output->pipe)))
            read_output(output, i == 0 ? FRAME_DATA : FRAME_STDERR);
    }
    if (run.state == DRAINING && !run.outputs[0].left && !run.outputs[1].left)
        finish();
    strays_serve(poller);
}
