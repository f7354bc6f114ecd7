#include "guest/exec/run.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/exec/capture.h"
#include "guest/exec/orphan_pipes.h"
#include "guest/exec/supervised_child.h"
#include "guest/transport/connection.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_STREAM (64 * MIB)

struct output {
    int pipe;
    size_t left; /* while draining: what the pipe held when the program ended */
    struct capture capture;
};

static struct run {
    enum { NONE, RUNNING, DRAINING } state;
    char *id;
    uint32_t stream; /* 0 while no worker waits */

    struct output outputs[2];
    int64_t started_us;
    bool is_cancelled;

    bool streaming;
    bool stream_is_cut;
    size_t credit;
    int64_t streamed;

    json_object *reply;
    struct buf reply_raw;
} run;

static struct supervised_child child = NO_CHILD;
static bool shim_wanted;

void run_start(void)
{
    shim_wanted = true;
}

void run_prepare(void)
{
    struct error ignored; /* the job that needs it will try again, and report it */
    if (shim_wanted && !child.shim.pid && run.state == NONE)
        shim_fork(&child.shim, &ignored);
    shim_wanted = false;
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
        frame_write_message(connection_output(), FRAME_REPLY, run.stream, run.reply,
                            buf_bytes(&run.reply_raw));
    run.stream = 0;
}

static void finish(void)
{
    run.reply = json_object_new_object();
    js_set_str(run.reply, "kind", exec_kind_name(EXEC_FINISHED));
    if (child.was_killed)
        js_set_str(run.reply, "stopped", run.is_cancelled ? "cancelled" : "timed_out");
    child_describe_end(&child, run.reply);
    js_copy_member(run.reply, child.request, "made_workdir");
    js_set_int(run.reply, "ran_us", clock_us() - run.started_us);
    for (size_t i = 0; i < 2; i++)
        capture_finish(&run.outputs[i].capture, run.reply, &run.reply_raw);
    run.state = NONE;
    send_reply();
    connection_flush();

    child_forget_job(&child);
    for (size_t i = 0; i < 2; i++)
        orphan_pipes_adopt(fd_steal(&run.outputs[i].pipe));
    shim_wanted = true;
}

/* What is written after this moment comes from the background, and is no part of the result. */
static void on_program_end(void)
{
    run.state = DRAINING;
    for (size_t i = 0; i < 2; i++) {
        int waiting = 0;
        ioctl(run.outputs[i].pipe, FIONREAD, &waiting);
        run.outputs[i].left = (size_t)waiting;
    }
}

void run_on_child(pid_t pid, int status)
{
    child_on_child(&child, pid, status);
}

static bool make_fds(struct bytes input, struct error *err)
{
    for (int i = 0; i < 2; i++) {
        int ends[2];
        if (!pipe_open(ends, 0, err))
            return false;
        run.outputs[i].pipe = ends[0];
        child.fds[JOB_STDOUT + i] = ends[1];
    }
    child.fds[JOB_STDIN] =
        input.len ? fs_memory_file("stdin", input) : open("/dev/null", O_RDONLY | O_CLOEXEC);
    return true;
}

bool run_begin(uint32_t stream, json_object *request, struct bytes input, struct error *err)
{
    free(run.id);
    json_object_put(run.reply);
    buf_free(&run.reply_raw);
    run = (struct run){
        .stream = stream,
        .outputs = {{.pipe = -1}, {.pipe = -1}},
        .started_us = clock_us(),
        .streaming = js_bool(request, "stream"),
        .credit = STREAM_WINDOW,
    };
    size_t limit = (size_t)js_int(request, "limit", 0);
    capture_init(&run.outputs[0].capture, "stdout", limit, !js_get(request, "file"));
    capture_init(&run.outputs[1].capture, "stderr", limit, true);
    if (!make_fds(input, err) || !child_start(&child, request, err)) {
        child_forget_job(&child);
        fd_close(&run.outputs[0].pipe);
        fd_close(&run.outputs[1].pipe);
        return false;
    }
    run.id = mem_strdup(js_str_or(request, "run", ""));
    run.state = RUNNING;
    return true;
}

bool run_join(uint32_t stream, const json_object *request)
{
    if (!run.id || !text_equal(run.id, js_str(request, "run")))
        return false;
    run.stream = stream;
    run.stream_is_cut = js_bool(request, "stream"); /* frames may have died with the channel */
    if (run.state == NONE)
        send_reply();
    return true;
}

void run_cancel(void)
{
    if (!child.is_running || child.kills)
        return;
    run.is_cancelled = true;
    child_kill(&child);
}

void run_on_frame(const struct frame *frame)
{
    if (frame->stream != run.stream)
        return;
    if (frame->type == FRAME_CREDIT)
        run.credit += frame_credit(frame);
    else if (frame->type == FRAME_CANCEL)
        run_cancel();
}

void run_on_disconnect(void)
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
    if ((int64_t)data.len > MAX_STREAM - run.streamed) {
        data.len = (size_t)(MAX_STREAM - run.streamed);
        run.streaming = false;
        run.stream_is_cut = true;
    }
    frame_write(connection_output(), type, run.stream, data);
    run.credit -= data.len;
    run.streamed += (int64_t)data.len;
}

void run_watch(struct poller *poller)
{
    child_watch(&child, poller);
    for (size_t i = 0; run.state != NONE && i < 2; i++) {
        if (room_for(&run.outputs[i]) && run.state == DRAINING)
            poller_wake_at(poller, 0);
        else if (room_for(&run.outputs[i]))
            poller_add(poller, run.outputs[i].pipe, POLLIN);
    }
    orphan_pipes_watch(poller);
}

void run_serve(const struct poller *poller)
{
    child_serve(&child, poller);
    if (run.state == RUNNING && !child.is_running)
        on_program_end();
    for (size_t i = 0; run.state != NONE && i < 2; i++) {
        struct output *output = &run.outputs[i];
        if (room_for(output) && (run.state == DRAINING || poller_is_ready(poller, output->pipe)))
            read_output(output, i == 0 ? FRAME_DATA : FRAME_STDERR);
    }
    if (run.state == DRAINING && !run.outputs[0].left && !run.outputs[1].left)
        finish();
    orphan_pipes_serve(poller);
}
