#include "guest/exec/command.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/base/identity.h"
#include "guest/exec/capture.h"
#include "guest/exec/cell.h"
#include "guest/exec/context.h"
#include "guest/exec/orphan_pipes.h"
#include "guest/exec/supervised_child.h"
#include "guest/exec/watchers.h"
#include "guest/snapshot/captures.h"
#include "guest/transport/connection.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"

#define MAX_STREAM (64 * MIB)

enum command_state {
    RUNNING,
    DRAINING, /* the program has ended, and its pipes still hold output */
    DONE,
};

static const struct state states[] = {
    [RUNNING] = {"running", STATE_BIT(DRAINING)},
    [DRAINING] = {"draining", STATE_BIT(DONE)},
    [DONE] = {"done", 0},
};

struct output {
    int pipe;
    size_t left; /* while draining: what the pipe held when the program ended */
    struct capture capture;
};

struct command {
    enum command_state state;
    struct supervised_child child;
    struct cell *cell; /* instead of the child, or NULL */
    struct output outputs[2];
    int64_t started_us;
    bool is_cancelled;
    uid_t user;
    bool made_workdir;
    bool lost_workdir; /* of its context */

    uint32_t stream; /* 0 unless output is being streamed */
    bool stream_is_truncated;
    size_t credit;
    int64_t stream_room; /* how much more it may stream */
};

static void set_state(struct command *command, enum command_state state)
{
    state_check_move(states, command->state, state);
    command->state = state;
}

void command_free(struct command *command)
{
    if (!command)
        return;
    child_release(&command->child);
    for (size_t i = 0; i < 2; i++)
        orphan_pipes_adopt(command->outputs[i].pipe);
    free(command);
}

static bool make_pipes(struct command *command, bool merges, struct error *err)
{
    int *fds = command->child.fds;
    for (int i = 0; i < (merges ? 1 : 2); i++) {
        int ends[2];
        if (!pipe_open(ends, 0, err))
            return false;
        command->outputs[i].pipe = ends[0];
        fds[JOB_STDOUT + i] = ends[1];
    }
    if (merges && (fds[JOB_STDERR] = dup(fds[JOB_STDOUT])) < 0)
        return error_system(err, "making a pipe");
    return true;
}

static bool prepare_context(struct command *command, json_object *message, struct error *err)
{
    struct exec_request request = exec_request_read(message);
    command->lost_workdir = request.context && context_drop_missing_workdir(message);
    return !request.context || !request.command ||
           (command->child.fds[JOB_REPORT] = context_open_report()) >= 0 ||
           error_system(err, "preparing the command's context");
}

static bool open_input(struct command *command, json_object *file, struct bytes input, int upload,
                       struct error *err)
{
    int *fd = &command->child.fds[JOB_STDIN];
    if (watchers_are_needed(file))
        return (*fd = watchers_lend(file, err)) >= 0;
    if (upload >= 0 && !identity_share_file(upload, command->user)) /* for /dev/stdin */
        return error_system(err, "giving the blob to the job's user");
    *fd = upload >= 0 ? fcntl(upload, F_DUPFD_CLOEXEC, 0)
          : input.len ? fs_memory_file("stdin", input)
                      : fds_open_null();
    return true;
}

struct command *command_start(json_object *message, struct bytes input, int upload, uint32_t stream,
                              uid_t user, bool made_workdir, struct error *err)
{
    struct exec_request request = exec_request_read(message);
    struct command *command = mem_alloc(sizeof *command);
    *command = (struct command){
        .child = NO_CHILD,
        .outputs = {{.pipe = -1}, {.pipe = -1}},
        .started_us = clock_us(),
        .user = user,
        .made_workdir = made_workdir,
        .stream = stream,
        .credit = STREAM_WINDOW,
        .stream_room = request.file ? INT64_MAX : MAX_STREAM,
    };
    capture_init(&command->outputs[0].capture, "stdout", user, (size_t)request.limit,
                 !request.file);
    capture_init(&command->outputs[1].capture, "stderr", user, (size_t)request.limit, true);
    if (request.cell) {
        command->cell = cell_new(message, input);
        return command;
    }
    if (make_pipes(command, request.merge_output, err) &&
        open_input(command, request.file, input, upload, err) &&
        prepare_context(command, message, err) && child_start(&command->child, message, err))
        return command;
    command_free(command);
    return NULL;
}

void command_cancel(struct command *command)
{
    if (command->cell)
        cell_cancel(command->cell);
    if (command->child.state == CHILD_ENDED || command->child.kills)
        return;
    command->is_cancelled = true;
    child_kill(&command->child);
}

void command_add_credit(struct command *command, size_t bytes)
{
    command->credit += bytes;
}

void command_stop_streaming(struct command *command)
{
    command->stream = 0;
}

/* A command whose stream has no credit blocks on its full pipe, as it would on a slow terminal. */
static size_t room_for(const struct command *command, const struct output *output)
{
    size_t room = command->state == DRAINING ? output->left : SIZE_MAX;
    return command->stream ? MIN(room, command->credit) : room;
}

static void stream_output(struct command *command, enum frame_type type, struct bytes data)
{
    command->stream_is_truncated = (int64_t)data.len > command->stream_room;
    if (command->stream_is_truncated)
        data.len = (size_t)command->stream_room;
    frame_write(connection_output(), type, command->stream, data);
    command->credit -= data.len;
    command->stream_room -= (int64_t)data.len;
    if (command->stream_is_truncated)
        command->stream = 0;
}

static void read_output(struct command *command, struct output *output, enum frame_type type)
{
    char block[65536];
    ssize_t len = read(output->pipe, block, MIN(sizeof block, room_for(command, output)));
    if (len <= 0) {
        output->left = 0; /* a job has read from its own pipe */
        return;
    }
    struct bytes data = {block, (size_t)len};
    capture_add(&output->capture, data);
    if (command->state == DRAINING)
        output->left -= data.len;
    if (command->stream)
        stream_output(command, type, data);
}

void command_watch(const struct command *command, struct poller *poller)
{
    if (command->cell)
        cell_watch(command->cell, poller);
    for (size_t i = 0; i < 2; i++) {
        const struct output *output = &command->outputs[i];
        if (room_for(command, output) && command->state == DRAINING)
            poller_wake_at(poller, 0);
        else if (room_for(command, output))
            poller_add(poller, output->pipe, POLLIN);
    }
}

/* Later output comes from background processes, and is not part of the result. */
static void on_program_end(struct command *command)
{
    set_state(command, DRAINING);
    for (size_t i = 0; i < 2; i++) {
        int waiting = 0;
        ioctl(command->outputs[i].pipe, FIONREAD, &waiting);
        command->outputs[i].left = (size_t)waiting;
    }
}

static json_object *finish(struct command *command, struct buf *raw)
{
    set_state(command, DONE);
    AUTO_JS json_object *out = capture_finish(&command->outputs[0].capture, raw);
    AUTO_JS json_object *errors = capture_finish(&command->outputs[1].capture, raw);
    const char *cause = command->is_cancelled ? "cancelled" : "timed_out";
    int report = command->child.fds[JOB_REPORT];
    AUTO_JS json_object *context =
        report >= 0 && !command->child.was_killed ? context_read_changes(report) : NULL;
    char capture[CAPTURE_SIZE];
    return exec_reply_write(&(struct exec_reply){
        .kind = exec_kind_name(EXEC_FINISHED),
        EXIT_STATUS_FROM(command->child.exit),
        .stopped = command->child.was_killed ? cause : NULL,
        .ran_us = clock_us() - command->started_us,
        .is_default_user = command->user == identity_default_user(),
        .made_workdir = command->made_workdir,
        .stream_is_cut = command->stream_is_truncated,
        .context = context,
        .lost_workdir = command->lost_workdir,
        .stdout = out,
        .stderr = errors,
        .unchanged_since = captures_unchanged_since(capture) ? capture : NULL,
    });
}

/* A cell only borrows its interpreter's pipes. */
static bool serve_cell(struct command *command)
{
    bool has_ended = cell_serve(command->cell);
    for (size_t i = 0; i < 2; i++)
        command->outputs[i].pipe = cell_pipe(command->cell, i);
    return has_ended;
}

static json_object *finish_cell(struct command *command, struct buf *raw)
{
    command->outputs[0].pipe = command->outputs[1].pipe = -1;
    json_object *output = finish(command, raw);
    return cell_finish(STEAL(command->cell), output, raw);
}

json_object *command_serve(struct command *command, const struct poller *poller, struct buf *raw)
{
    if (command->state == RUNNING &&
        (command->cell ? serve_cell(command) : command->child.state == CHILD_ENDED))
        on_program_end(command);
    bool is_draining = command->state == DRAINING;
    for (size_t i = 0; i < 2; i++) {
        struct output *output = &command->outputs[i];
        if (room_for(command, output) && (is_draining || poller_is_ready(poller, output->pipe)))
            read_output(command, output, i == 0 ? FRAME_DATA : FRAME_STDERR);
    }
    bool is_drained = is_draining && !command->outputs[0].left && !command->outputs[1].left;
    if (!is_drained)
        return NULL;
    return command->cell ? finish_cell(command, raw) : finish(command, raw);
}
