#include "guest/exec/process.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "guest/exec/orphan_pipes.h"
#include "guest/exec/terminal.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define MAX_UNWRITTEN ((size_t)(4 * MIB))
#define MAX_TOTAL_INPUT ((size_t)(64 * MIB)) /* unwritten input and requests, of all processes */
#define MIN_KEPT 16 /* up to so many, none that has ended is freed to save memory */
#define STOP_TIMEOUT_MS 2000

static struct process *processes[MAX_PROCESSES];
static size_t count;

static const struct state states[] = {
    [PROCESS_RUNNING] = {"running", STATE_BIT(PROCESS_STOPPING) | STATE_BIT(PROCESS_ENDED)},
    [PROCESS_STOPPING] = {"stopping", STATE_BIT(PROCESS_ENDED)},
    [PROCESS_ENDED] = {"ended", 0},
};

static void set_state(struct process *process, enum process_phase state)
{
    state_check_move(states, process->state, state);
    process->state = state;
}

struct process *process_at(size_t index)
{
    return index < count ? processes[index] : NULL;
}

struct process *process_named(const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (!processes[i]->is_superseded && text_equal(processes[i]->name, name))
            return processes[i];
    return NULL;
}

struct process *process_of_run(const char *run)
{
    for (size_t i = 0; i < count; i++)
        if (run && text_equal(processes[i]->run, run))
            return processes[i];
    return NULL;
}

struct process *process_with_pid(int64_t pid)
{
    for (size_t i = 0; i < count; i++)
        if (processes[i]->pid == pid && processes[i]->child.state != CHILD_ENDED)
            return processes[i];
    return NULL;
}

static void close_input(struct process *process)
{
    fd_close(&process->input);
    buf_free(&process->unwritten);
}

static void process_free(struct process *process)
{
    child_release(&process->child);
    close_input(process);
    for (size_t i = 0; i < 2; i++)
        backlog_free(&process->outputs[i]);
    free(process->label);
    free(process->name);
    free(process->run);
    free(process);
}

static void remove_at(size_t index)
{
    process_free(processes[index]);
    memmove(&processes[index], &processes[index + 1], (--count - index) * sizeof(struct process *));
}

static bool is_unused(const struct process *process)
{
    return process->state == PROCESS_ENDED && !process->references;
}

static void free_superseded(void)
{
    for (size_t i = count; i-- > 0;)
        if (processes[i]->is_superseded && is_unused(processes[i]))
            remove_at(i);
}

/* Frees the one that ended first, of those that no reader holds. */
static void free_oldest(bool only_large)
{
    size_t oldest = count;
    for (size_t i = 0; i < count; i++) {
        const struct process *each = processes[i];
        if (is_unused(each) && readers_next_expiry(&each->readers) == INT64_MAX &&
            (!only_large || each->outputs[0].is_large || each->outputs[1].is_large) &&
            (oldest == count || each->ended_ms < processes[oldest]->ended_ms))
            oldest = i;
    }
    if (oldest < count)
        remove_at(oldest);
}

static bool open_pipes(struct process *process, bool has_input, bool merges, struct error *err)
{
    int *fds = process->child.fds;
    if (!has_input) /* some programs read any pipe that they are given in place of their files */
        fds[JOB_STDIN] = fds_open_null();
    for (int i = has_input ? JOB_STDIN : JOB_STDOUT; i <= (merges ? JOB_STDOUT : JOB_STDERR); i++) {
        int own = i == JOB_STDIN;
        int ends[2];
        if (!pipe_open(ends, own, err))
            return false;
        *(i == JOB_STDIN ? &process->input : &process->outputs[i - JOB_STDOUT].fd) = ends[own];
        fds[i] = ends[!own];
    }
    return !merges || (fds[JOB_STDERR] = dup(fds[JOB_STDOUT])) >= 0 ||
           error_system(err, "making a pipe");
}

static bool open_terminal(struct process *process, struct error *err)
{
    char path[64];
    int master = process->input = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) != 0 || ptsname_r(master, path, sizeof path) != 0 ||
        ioctl(master, TIOCSWINSZ, &(struct winsize){24, 80}) != 0 ||
        (process->outputs[0].fd = dup(master)) < 0)
        return error_system(err, "opening a terminal");
    terminal_use_utf8(master);
    for (int i = JOB_STDIN; i <= JOB_STDERR; i++)
        if ((process->child.fds[i] = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return error_system(err, "opening the terminal %s", path);
    return true;
}

void process_resize(struct process *process, int64_t rows, int64_t columns)
{
    struct winsize size;
    if (!process->has_terminal || ioctl(process->input, TIOCGWINSZ, &size) != 0)
        return;
    size.ws_row = (unsigned short)MIN(rows ? rows : size.ws_row, USHRT_MAX);
    size.ws_col = (unsigned short)MIN(columns ? columns : size.ws_col, USHRT_MAX);
    ioctl(process->input, TIOCSWINSZ, &size);
}

static bool check_total_input(struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += processes[i]->unwritten.len + processes[i]->request_bytes;
    return count <= MIN_KEPT || total < MAX_TOTAL_INPUT ||
           error_set(err, ERROR_PROCESS_BUSY,
                     "the session's processes have %zu bytes of commands and unread input: send "
                     "this again when one has read or ended",
                     total);
}

static bool check_can_start(const char *name, struct error *err)
{
    struct process *previous = process_named(name);
    if (previous && previous->state == PROCESS_RUNNING)
        return error_set(err, ERROR_PROCESS_EXISTS,
                         "process \"%s\" is running: stop it, or choose another name", name);
    if (previous)
        previous->is_superseded = true;
    free_superseded();
    if (count == MAX_PROCESSES)
        free_oldest(false);
    if (count == MAX_PROCESSES)
        return error_set(err, ERROR_QUOTA_EXCEEDED,
                         "a session can have %d processes running or held by a reader: stop one",
                         MAX_PROCESSES);
    return check_total_input(err);
}

static void queue_input(struct process *process, struct bytes data, bool is_last)
{
    buf_add(&process->unwritten, data.data, data.len);
    if (!process->has_terminal) {
        process->input_is_closing = is_last;
        return;
    }
    process->dropped_input = terminal_count_dropped(process->input, data, &process->line_len);
    if (is_last) { /* a terminal stays open, as after a user's Ctrl-D */
        struct bytes end = {&(char){CEOF}, 1};
        buf_add(&process->unwritten, end.data, end.len);
        terminal_count_dropped(process->input, end, &process->line_len);
    }
}

struct process *process_start(json_object *message, struct bytes input, struct error *err)
{
    struct exec_request request = exec_request_read(message);
    if (!check_can_start(request.process, err))
        return NULL;
    struct process *process = mem_alloc(sizeof *process);
    *process = (struct process){.name = mem_strdup(request.process),
                                .run = mem_strdup(request.run),
                                .label = mem_strdup(request.label),
                                .request_bytes = js_size(message),
                                .has_terminal = request.pty,
                                .is_lossless = request.lossless,
                                .child = NO_CHILD,
                                .outputs = {{.fd = -1}, {.fd = -1}},
                                .input = -1};
    token_make(process->serial, sizeof process->serial);
    bool is_open = process->has_terminal
                       ? open_terminal(process, err)
                       : open_pipes(process, input.len || !request.eof, request.merge_output, err);
    process_resize(process, request.rows, request.columns);
    if (!is_open || !child_start(&process->child, message, err)) {
        process_free(process);
        return NULL;
    }
    queue_input(process, input, request.eof);
    processes[count++] = process;
    return process;
}

static void write_input(struct process *process)
{
    struct buf *unwritten = &process->unwritten;
    ssize_t len = unwritten->len ? write(process->input, unwritten->data, unwritten->len) : 0;
    if (len > 0)
        buf_consume(unwritten, (size_t)len);
    if (!unwritten->len)
        buf_free(unwritten);
    if ((len < 0 && errno != EAGAIN) || (!unwritten->len && process->input_is_closing))
        close_input(process);
}

bool process_write(struct process *process, struct bytes data, bool is_last, struct error *err)
{
    if (process->input < 0 || process->input_is_closing)
        return error_set(err, ERROR_PROCESS_CLOSED, "process \"%s\" %s", process->name,
                         process->state == PROCESS_ENDED
                             ? "has ended: read its output, and start it again"
                             : "has been sent the end of its input");
    if (process->unwritten.len + data.len > MAX_UNWRITTEN)
        return error_set(err, ERROR_PROCESS_BUSY,
                         "process \"%s\" has yet to read %zu bytes: send this again when it has",
                         process->name, process->unwritten.len);
    if (data.len && !check_total_input(err))
        return false;
    queue_input(process, data, is_last);
    write_input(process);
    return true;
}

void process_stop(struct process *process)
{
    if (process->child.state == CHILD_ENDED) /* as after `server &` */
        child_kill_session(&process->child);
    if (process->state != PROCESS_RUNNING)
        return;
    if (process->child.state != CHILD_ENDED)
        child_terminate(&process->child, process->has_terminal ? SIGHUP : SIGTERM, STOP_TIMEOUT_MS);
    set_state(process, PROCESS_STOPPING);
}

bool process_signal(struct process *process, int signal, struct error *err)
{
    if (process->child.state == CHILD_ENDED)
        return error_set(err, ERROR_PROCESS_CLOSED, "process \"%s\" has ended", process->name);
    if (!child_pid(&process->child))
        return error_set(err, ERROR_PROCESS_BUSY,
                         "process \"%s\" has yet to start: send this again when it has a pid",
                         process->name);
    child_signal(&process->child, signal);
    return true;
}

struct process_reply process_describe(const struct process *process)
{
    struct process_reply reply = process_reply_read(NULL);
    if (process && process->state == PROCESS_ENDED)
        reply = (struct process_reply){EXIT_STATUS_FROM(process->child.exit),
                                       .timed_out = process->timed_out,
                                       .halted = process->was_halted, .dropped_bytes = -1};
    if (process) {
        reply.name = process->name;
        reply.running = process->state != PROCESS_ENDED;
        reply.pid = process->pid;
        reply.pty = process->has_terminal;
    }
    reply.kind = exec_kind_name(EXEC_PROCESS);
    return reply;
}

void processes_note_halt(void)
{
    for (size_t i = 0; i < count; i++)
        if (processes[i]->state == PROCESS_RUNNING)
            processes[i]->was_halted = true;
}

static int64_t needed_from(const struct process *process, size_t stream)
{
    int64_t held = readers_position(&process->readers, stream);
    return process->is_lossless ? MIN(held, process->outputs[stream].acknowledged) : held;
}

static bool read_output(struct process *process, size_t stream)
{
    return backlog_read(&process->outputs[stream], needed_from(process, stream));
}

/* Its background processes may keep printing, so this reads no more than a pipe can hold. */
static void on_end(struct process *process)
{
    enum { MAX_READS = 32 };
    for (size_t i = 0; i < 2; i++)
        for (int reads = 0; reads < MAX_READS && read_output(process, i);)
            reads++;
    process->ended_ms = clock_ms();
    process->timed_out = process->child.was_killed && process->state == PROCESS_RUNNING;
    set_state(process, PROCESS_ENDED);
    child_release(&process->child);
    close_input(process);
    mem_set(&process->label, NULL);
    process->request_bytes = 0;
    for (size_t i = 0; i < 2; i++)
        orphan_pipes_adopt(fd_steal(&process->outputs[i].fd));
}

void processes_watch(struct poller *poller)
{
    for (size_t i = 0; i < count; i++) {
        const struct process *process = processes[i];
        for (size_t stream = 0; stream < 2 && process->state != PROCESS_ENDED; stream++) {
            int64_t expiry_ms = readers_next_expiry(&process->readers);
            if (backlog_is_full(&process->outputs[stream], needed_from(process, stream)))
                poller_wake_at(poller, expiry_ms);
            else
                poller_add(poller, process->outputs[stream].fd, POLLIN);
        }
        if (process->unwritten.len)
            poller_add(poller, process->input, POLLOUT);
    }
}

void processes_serve(const struct poller *poller)
{
    for (size_t i = 0; i < count; i++) {
        struct process *process = processes[i];
        if (!process->pid)
            process->pid = MAX(child_pid(&process->child), process->child.session);
        for (size_t stream = 0; stream < 2; stream++)
            if (poller_is_ready(poller, process->outputs[stream].fd))
                read_output(process, stream);
        if (poller_is_ready(poller, process->input))
            write_input(process);
        if (process->child.state == CHILD_ENDED && process->state != PROCESS_ENDED)
            on_end(process);
    }
    free_superseded();
    if (count > MIN_KEPT && !backlogs_can_grow())
        free_oldest(true);
}
