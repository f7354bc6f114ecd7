#include "guest/exec/run.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/exec/capture.h"
#include "guest/exec/orphan_pipes.h"
#include "guest/exec/supervised_child.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"
#include "lib/util/text.h"

#define MAX_STREAM (64 * MIB)

struct output {
    int pipe;
    size_t left; /* while draining: what the pipe held when the program ended */
    struct capture capture;
};

enum run_state {
    IDLE,
    RUNNING,
    DRAINING, /* the program has ended, and its pipes still hold output */
};

static const struct state states[] = {
    [IDLE] = {"idle", STATE_BIT(RUNNING)},
    [RUNNING] = {"running", STATE_BIT(DRAINING)},
    [DRAINING] = {"draining", STATE_BIT(IDLE)},
};

static struct run {
    enum run_state state;
    char *id;
    uint32_t stream; /* 0 while no worker waits */

    struct output outputs[2];
    int64_t started_us;
    bool is_cancelled;
    bool made_workdir;

    bool streaming;
    bool stream_is_truncated;
    size_t credit;
    int64_t streamed;

    json_object *reply;
    struct buf reply_raw;
} run;

static struct supervised_child child = {.shim.socket = -1, .fds = {-1, -1, -1}};
static bool needs_shim;

static void set_state(enum run_state state)
{
    state_check_move(states, run.state, state);
    run.state = state;
}

void run_request_shim(void)
{
    needs_shim = true;
}

void run_prefork_shim(void)
{
    struct error ignored; /* the job that needs it will try again, and report it */
    if (needs_shim && !child.shim.pid && run.state == IDLE)
        shim_fork(&child.shim, &ignored);
    needs_shim = false;
}

bool run_is_active(void)
{
    return run.state != IDLE;
}

static void send_reply(void)
{
    if (run.stream_is_truncated)
        js_set_bool(run.reply, "stream_is_cut", true);
    if (run.stream)
        frame_write_message(connection_output(), FRAME_REPLY, run.stream, run.reply,
                            buf_bytes(&run.reply_raw));
    run.stream = 0;
}

static void finish(void)
{
    struct exit_status exit = child_exit_status(&child);
    AUTO_JS json_object *out = capture_finish(&run.outputs[0].capture, &run.reply_raw);
    AUTO_JS json_object *errors = capture_finish(&run.outputs[1].capture, &run.reply_raw);
    const char *cause = run.is_cancelled ? "cancelled" : "timed_out";
    run.reply = exec_reply_write(&(struct exec_reply){
        .kind = exec_kind_name(EXEC_FINISHED),
        EXIT_STATUS_FROM(exit),
        .stopped = child.was_killed ? cause : NULL,
        .ran_us = clock_us() - run.started_us,
        .made_workdir = run.made_workdir,
        .stdout = out,
        .stderr = errors,
    });
    set_state(IDLE);
    send_reply();
    connection_flush();

    child_release_job(&child);
    for (size_t i = 0; i < 2; i++)
        orphan_pipes_adopt(fd_steal(&run.outputs[i].pipe));
    needs_shim = true;
}

/* Later output comes from background processes, and is not part of the result. */
static void on_program_end(void)
{
    set_state(DRAINING);
    for (size_t i = 0; i < 2; i++) {
        int waiting = 0;
        ioctl(run.outputs[i].pipe, FIONREAD, &waiting);
        run.outputs[i].left = (size_t)waiting;
    }
}

void run_on_wait(pid_t pid, int status)
{
    child_on_wait(&child, pid, status);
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

bool run_start(uint32_t stream, json_object *message, struct bytes input, bool made_workdir,
               struct error *err)
{
    struct exec_request request = exec_request_read(message);
    free(run.id);
    json_object_put(run.reply);
    buf_free(&run.reply_raw);
    run = (struct run){
        .stream = stream,
        .outputs = {{.pipe = -1}, {.pipe = -1}},
        .started_us = clock_us(),
        .made_workdir = made_workdir,
        .streaming = request.stream,
        .credit = STREAM_WINDOW,
    };
    capture_init(&run.outputs[0].capture, "stdout", (size_t)request.limit, !request.file);
    capture_init(&run.outputs[1].capture, "stderr", (size_t)request.limit, true);
    if (!make_fds(input, err) || !child_start(&child, message, err)) {
        child_release_job(&child);
        fd_close(&run.outputs[0].pipe);
        fd_close(&run.outputs[1].pipe);
        return false;
    }
    run.id = mem_strdup(request.run ? request.run : "");
    set_state(RUNNING);
    return true;
}

bool run_join(uint32_t stream, const struct exec_request *request)
{
    if (!run.id || !text_equal(run.id, request->run))
        return false;
    run.stream = stream;
    run.stream_is_truncated = request->stream; /* the disconnect may have lost frames */
    if (run.state == IDLE)
        send_reply();
    return true;
}

void run_cancel(void)
{
    if (child.state == CHILD_ENDED || child.kills)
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
        run.stream_is_truncated = true;
    }
    frame_write(connection_output(), type, run.stream, data);
    run.credit -= data.len;
    run.streamed += (int64_t)data.len;
}

void run_watch(struct poller *poller)
{
    child_watch(&child, poller);
    for (size_t i = 0; run.state != IDLE && i < 2; i++) {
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
    if (run.state == RUNNING && child.state == CHILD_ENDED)
        on_program_end();
    for (size_t i = 0; run.state != IDLE && i < 2; i++) {
        struct output *output = &run.outputs[i];
        if (room_for(output) && (run.state == DRAINING || poller_is_ready(poller, output->pipe)))
            read_output(output, i == 0 ? FRAME_DATA : FRAME_STDERR);
    }
    if (run.state == DRAINING && !run.outputs[0].left && !run.outputs[1].left)
        finish();
    orphan_pipes_serve(poller);
}
