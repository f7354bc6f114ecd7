#include "guest/fs/fs_helper.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/fds.h"
#include "guest/base/proctree.h"
#include "guest/base/storage.h"
#include "guest/base/writers.h"
#include "guest/fs/op.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"

#define PIPE_SIZE MIB
#define STARTING_POLL_MS 2

/* The request that a worker waits on. */
static struct call {
    uint32_t stream; /* 0 if there is none */
    json_object *request;
    enum guest_op op;
    int64_t retain_sec;
    bool started;
    json_object *killed; /* names, once a halt has killed the processes */

    int input; /* the child's tar stream in */
    struct buf unwritten;
    char *end; /* the END frame, until the input before it has been written */

    int output; /* its tar stream out */
    size_t credit;

    int control; /* the END frame to the child, and its reply back */
    struct buf reply;
} call = {.input = -1, .output = -1, .control = -1};

static pid_t child;
static bool is_writer; /* until the child has replied or exited */
static int list;

static op_fn *const ops[GUEST_UNKNOWN_OP + 1] = {
    [GUEST_INSPECT] = op_inspect, [GUEST_STAGE] = op_stage,
    [GUEST_UNSTAGE] = op_unstage, [GUEST_PACK] = op_pack,
    [GUEST_ADOPT] = op_adopt,     [GUEST_INBOX] = op_inbox,
    [GUEST_PUT] = op_put,         [GUEST_COLLECT] = op_collect,
    [GUEST_SETTLE] = op_settle,   [GUEST_PURGE] = op_purge,
    [GUEST_EXPIRE] = op_expire,   [GUEST_MODIFIED] = op_modified,
    [GUEST_HALT] = op_halt,       [GUEST_CLEAR_OUTPUT] = op_clear_output,
};

static void clear_tmp(struct op *op)
{
    struct error ignored;
    AUTO_FD int own = fs_open_dir(op->workspace, OWN_DIR, FS_EXISTING, &ignored);
    if (own >= 0)
        fs_remove(own, path_base(TMP_DIR), &ignored);
}

/* Runs in the child. Writes the reply and a NUL to `control`. */
static void perform_op(struct op *op)
{
    struct error err;
    op_fn *perform = ops[guest_op_of(op->request)];
    op->workspace = workspace_open(&err);
    clear_tmp(op); /* after an fs helper that was killed */
    if (!perform)
        error_set(&err, ERROR_SANDBOX_FAILED, "this guest has no operation \"%s\"",
                  js_str_or(op->request, "op", ""));
    AUTO_JS json_object *reply = perform && op->workspace >= 0 ? perform(op, &err) : NULL;
    if (!reply)
        reply = error_reply_of(&err);
    clear_tmp(op);
    storage_check_in_child(true);

    struct bytes text = js_text(reply);
    fs_write_all(op->control, (struct bytes){text.data, text.len + 1});
    fd_close(&op->output);
    fd_close(&op->control);
}

bool fs_helper_init(struct error *err)
{
    list = fs_memory_file("list", bytes_of(""));
    return list >= 0 || error_system(err, "creating a file in memory");
}

static void set_writer(bool writes)
{
    if (writes && !is_writer)
        writers_add(WRITER_FS_HELPER);
    else if (!writes && is_writer)
        writers_remove(false);
    is_writer = writes;
}

static void end_call(void)
{
    json_object_put(call.request);
    json_object_put(call.killed);
    fd_close(&call.input);
    fd_close(&call.output);
    fd_close(&call.control);
    buf_free(&call.unwritten);
    buf_free(&call.reply);
    free(call.end);
    call = (struct call){.input = -1, .output = -1, .control = -1};
}

static bool fork_child(int input, int output, int control, struct error *err)
{
    set_writer(true);
    pid_t pid = fork();
    if (pid == 0) {
        fds_keep_only((int[]){input, output, control, list}, 4);
        prctl(PR_SET_NAME, "boxfleet-fs");
        perform_op(&(struct op){.request = call.request,
                                .input = input,
                                .output = output,
                                .control = control,
                                .list = list,
                                .retain_sec = call.retain_sec,
                                .processes = call.killed});
        _exit(0);
    }
    child = MAX(pid, 0);
    set_writer(child);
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
    fcntl(call.input, F_SETPIPE_SZ, (int)PIPE_SIZE); /* an optimisation, so it may fail */
    fcntl(call.output, F_SETPIPE_SZ, (int)PIPE_SIZE);
    return fork_child(child_input, child_output, child_control, err);
}

void fs_helper_open(uint32_t stream, json_object *request, int64_t retain_sec)
{
    struct error err;
    if (call.stream) {
        error_set(&err, ERROR_SANDBOX_FAILED, "an earlier request is still open");
        connection_reply_error(stream, &err);
        return;
    }
    call.stream = stream;
    call.request = json_object_get(request);
    call.op = guest_op_of(request);
    call.retain_sec = retain_sec;
    call.credit = STREAM_WINDOW;
}

static bool is_waiting(void)
{
    return call.stream && !call.started && !child && !writers_are_held();
}

/* A halt has cancelled the commands, and would miss a program that is not yet in /proc. The worker
 * bounds the wait. */
static bool must_wait(bool has_jobs)
{
    return call.op == GUEST_HALT && has_jobs;
}

static void start_or_kill(void)
{
    struct error err;
    if (call.op == GUEST_HALT && !call.killed) {
        /* There may be no room for a child until these are reaped, in the loop's next iteration. */
        call.killed = json_object_new_array();
        proctree_kill(NULL, call.killed);
    } else if (!start_call(&err)) {
        connection_reply_error(call.stream, &err);
        end_call();
    }
}

/* Writes as much as the child's pipe takes, and returns how much that was. */
static size_t write_input(struct bytes data)
{
    ssize_t len = call.input >= 0 && data.len ? write(call.input, data.data, data.len) : 0;
    if (len > 0)
        frame_write_credit(connection_output(), call.stream, (size_t)len);
    else if (len < 0 && errno != EAGAIN) /* the child has failed, and its reply says why */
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

void fs_helper_on_wait(pid_t pid, int status)
{
    if (pid == child && WIFSTOPPED(status))
        kill(pid, SIGCONT);
    else if (pid == child)
        child = 0;
    if (!child)
        set_writer(false);
}

void fs_helper_watch(struct poller *poller, bool has_jobs)
{
    if (call.unwritten.len)
        poller_add(poller, call.input, POLLOUT);
    if (call.credit)
        poller_add(poller, call.output, POLLIN);
    poller_add(poller, call.control, POLLIN);
    if (is_waiting())
        poller_wake_at(poller, must_wait(has_jobs) ? clock_ms() + STARTING_POLL_MS : 0);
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
    size_t max_len = MIN(call.credit, FRAME_DATA_MAX);
    ssize_t len = read(call.output, frame_reserve(connection_output(), max_len), max_len);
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
    /* The child ends its reply with a NUL, so that a truncated one is detected. */
    if (call.reply.len && call.reply.data[call.reply.len - 1] == '\0')
        frame_write(connection_output(), FRAME_REPLY, call.stream, buf_bytes(&call.reply));
    else
        connection_reply_error(call.stream, &err);
    set_writer(false);
    end_call();
}

void fs_helper_serve(const struct poller *poller, bool has_jobs)
{
    if (is_waiting() && !must_wait(has_jobs))
        start_or_kill();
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
