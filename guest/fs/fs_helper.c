#include "guest/fs/fs_helper.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/exec/process.h"
#include "guest/fs/op.h"
#include "guest/transport/connection.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define PIPE_SIZE MIB
#define STARTING_POLL_MS 2

/* The request that a worker waits on. */
static struct call {
    uint32_t stream; /* 0 if there is none */
    json_object *request;
    bool started;
    bool has_killed; /* for a halt */

    int input; /* the child's tar stream in */
    struct buf unwritten;
    char *end; /* the END frame, until the input before it has been written */

    int output; /* its tar stream out */
    size_t credit;

    int control; /* the END frame to the child, and its reply back */
    struct buf reply;
} call = {.input = -1, .output = -1, .control = -1};

static pid_t child;
static int notes;
static int64_t retain_sec;

void fs_helper_start(void)
{
    notes = fs_memory_file("notes", bytes_of(""));
}

void fs_helper_set_retention(int64_t turn_retain_sec)
{
    retain_sec = turn_retain_sec;
}

static void end_call(void)
{
    json_object_put(call.request);
    fd_close(&call.input);
    fd_close(&call.output);
    fd_close(&call.control);
    buf_free(&call.unwritten);
    buf_free(&call.reply);
    free(call.end);
    call = (struct call){.input = -1, .output = -1, .control = -1};
}

static bool fork_child(json_object *request, int input, int output, int control, struct error *err)
{
    pid_t pid = fork();
    if (pid == 0) {
        fds_keep_only((int[]){input, output, control, notes}, 4);
        op_perform(&(struct op){request, .input = input, .output = output, .control = control,
                                .notes = notes});
        _exit(0);
    }
    child = MAX(pid, 0);
    if (pid < 0 && errno == EAGAIN)
        return error_set(err, ERROR_SANDBOX_FAILED,
                         "the sandbox is at its limit of processes (pids): run any command, which "
                         "ends what earlier ones left running");
    return pid > 0 || error_system(err, "starting a process");
}

static bool start_call(struct error *err)
{
    int in[2] = {-1, -1};
    int out[2] = {-1, -1};
    int control[2] = {-1, -1};
    bool made = pipe_open(in, 1, err) && pipe_open(out, 0, err) &&
                (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) == 0 ||
                 error_system(err, "making a socket"));
    AUTO_FD int child_input = in[0];
    AUTO_FD int child_output = out[1];
    AUTO_FD int child_control = control[1];
    call.input = in[1];
    call.output = out[0];
    call.control = control[0];
    call.started = true;
    if (!made)
        return false;
    fcntl(call.control, F_SETFL, O_NONBLOCK);
    fcntl(call.input, F_SETPIPE_SZ, (int)PIPE_SIZE); /* only faster, so it may fail */
    fcntl(call.output, F_SETPIPE_SZ, (int)PIPE_SIZE);
    return fork_child(call.request, child_input, child_output, child_control, err);
}

bool fs_helper_open(uint32_t stream, json_object *request, struct error *err)
{
    if (call.stream)
        return error_set(err, ERROR_SANDBOX_FAILED, "an earlier request is still open");
    call.stream = stream;
    call.request = json_object_get(request);
    call.credit = STREAM_WINDOW;
    if (text_equal(js_str(request, "op"), "expire"))
        js_set_int(request, "retain_sec", retain_sec);
    return true;
}

static bool is_waiting(void)
{
    return call.stream && !call.started && !child;
}

/* A halt or a save would miss a named process whose program has yet to appear. The worker bounds
 * the wait. */
static bool must_wait_for_processes(void)
{
    static const char *const ops[] = {"halt", "save", NULL};
    return text_in(js_str_or(call.request, "op", ""), ops) && processes_are_starting();
}

static void start_when_ready(void)
{
    struct error err;
    if (!is_waiting() || must_wait_for_processes())
        return;
    if (text_equal(js_str(call.request, "op"), "halt") && !call.has_killed) {
        /* There may be no room for a child until these are reaped, in the loop's next iteration. */
        proctree_kill_all(getpid(), js_array(call.request, "processes"));
        call.has_killed = true;
    } else if (!start_call(&err)) {
        connection_reply_error(call.stream, &err);
        end_call();
    }
}

/* Gives the child as much as its pipe takes, and returns that. */
static size_t write_input(struct bytes data)
{
    ssize_t len = call.input >= 0 && data.len ? write(call.input, data.data, data.len) : 0;
    if (len > 0)
        frame_write_credit(connection_output(), call.stream, (size_t)len);
    else if (len < 0 && errno != EAGAIN) /* the child has given up, and its reply says why */
        fd_close(&call.input);
    return (size_t)MAX(len, 0);
}

static void take_data(struct bytes data)
{
    struct bytes rest = bytes_after(data, call.unwritten.len ? 0 : write_input(data));
    buf_add(&call.unwritten, rest.data, rest.len);
}

void fs_helper_on_frame(const struct frame *frame)
{
    if (frame->stream != call.stream)
        return;
    if (frame->type == FRAME_CREDIT)
        call.credit += frame_credit(frame);
    else if (frame->type == FRAME_END && !call.end)
        call.end = mem_strndup(frame->payload.data, frame->payload.len);
    else if (frame->type == FRAME_DATA && call.unwritten.len + frame->payload.len <= STREAM_WINDOW)
        take_data(frame->payload);
    else
        end_call();
}

void fs_helper_on_disconnect(void)
{
    end_call();
}

void fs_helper_on_child(pid_t pid, int status)
{
    if (pid == child && WIFSTOPPED(status))
        kill(pid, SIGCONT);
    else if (pid == child)
        child = 0;
}

void fs_helper_watch(struct poller *poller)
{
    if (call.unwritten.len)
        poller_add(poller, call.input, POLLOUT);
    if (call.credit)
        poller_add(poller, call.output, POLLIN);
    poller_add(poller, call.control, POLLIN);
    if (is_waiting())
        poller_wake_at(poller, must_wait_for_processes() ? clock_ms() + STARTING_POLL_MS : 0);
}

static void feed_input(void)
{
    buf_consume(&call.unwritten, write_input(buf_bytes(&call.unwritten)));
    if (call.end && !call.unwritten.len) {
        fs_write_all(call.control, bytes_of(call.end));
        shutdown(call.control, SHUT_WR);
        fd_close(&call.input);
    }
}

static void relay_output(void)
{
    size_t most = MIN(call.credit, FRAME_DATA_MAX);
    ssize_t len = read(call.output, frame_reserve(connection_output(), most), most);
    if (len > 0) {
        frame_commit(connection_output(), FRAME_DATA, call.stream, (size_t)len);
        call.credit -= (size_t)len;
    } else if (len == 0 || errno != EAGAIN) {
        fd_close(&call.output);
    }
}

static void send_reply(void)
{
    struct error err;
    error_set(&err, ERROR_SANDBOX_FAILED,
              "a process in the sandbox killed the helper that moves files");
    /* The child ends its reply with a NUL, so that one cut short by its death can be told. */
    if (call.reply.len && call.reply.data[call.reply.len - 1] == '\0')
        frame_write(connection_output(), FRAME_REPLY, call.stream, buf_bytes(&call.reply));
    else
        connection_reply_error(call.stream, &err);
    end_call();
}

void fs_helper_serve(const struct poller *poller)
{
    start_when_ready();
    if (!call.started)
        return;

    if (call.input >= 0)
        feed_input();
    if (call.credit && poller_is_ready(poller, call.output))
        relay_output();
    if (poller_is_ready(poller, call.control) &&
        (fs_read_all(call.control, &call.reply, FRAME_REPLY_MAX - call.reply.len) ||
         errno != EAGAIN))
        fd_close(&call.control);
    if (call.output < 0 && call.control < 0)
        send_reply();
}
