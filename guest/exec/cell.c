#include "guest/exec/cell.h"

#include <signal.h>
#include <unistd.h>

#include "guest/base/storage.h"
#include "guest/base/writers.h"
#include "guest/exec/descendants.h"
#include "guest/exec/interpreter.h"
#include "guest/exec/limit_hits.h"
#include "guest/exec/oom.h"
#include "guest/snapshot/captures.h"
#include "lib/util/clock.h"
#include "lib/util/state.h"
#include "lib/util/text.h"

#define INTERRUPT_INTERVAL_MS 1000
#define GRACE_MS 5000 /* after which the interpreter is killed */

enum cell_state {
    CELL_WAITING, /* for its context's interpreter, or for room to start one */
    CELL_RUNNING,
    CELL_CHECKING, /* that the storage has what it wrote */
    CELL_ENDED,
};

static const struct state states[] = {
    [CELL_WAITING] = {"waiting", STATE_BIT(CELL_RUNNING) | STATE_BIT(CELL_ENDED)},
    [CELL_RUNNING] = {"running",
                      STATE_BIT(CELL_WAITING) | STATE_BIT(CELL_CHECKING) | STATE_BIT(CELL_ENDED)},
    [CELL_CHECKING] = {"checking", STATE_BIT(CELL_ENDED)},
    [CELL_ENDED] = {"ended", 0},
};

struct cell {
    enum cell_state state;
    TAILQ_ENTRY(cell) link; /* oldest first */
    json_object *message;
    struct cell_request request;
    struct buf code;

    struct interpreter *interpreter; /* from its turn on */
    bool has_new_interpreter;
    bool was_reset;
    bool was_closed;
    char *evicted;
    struct pids earlier;  /* what earlier cells left running */
    int64_t oom_kills;    /* before it */
    int64_t refused_pids; /* likewise */
    struct error err;     /* has a code if no interpreter could start */

    const char *stopped; /* as in exec_reply */
    int64_t interrupt_ms;
    int interrupts;
};

static TAILQ_HEAD(, cell) cells = TAILQ_HEAD_INITIALIZER(cells);

static void set_state(struct cell *cell, enum cell_state state)
{
    state_check_move(states, cell->state, state);
    cell->state = state;
}

static bool shares_context(const struct cell *cell, const struct cell *other)
{
    return cell != other && text_equal(cell->request.name, other->request.name);
}

static void cancel_other_cells(const struct cell *cell)
{
    struct cell *other;
    TAILQ_FOREACH (other, &cells, link)
        if (shares_context(cell, other) && !other->request.close)
            cell_cancel(other);
}

struct cell *cell_new(json_object *message, struct bytes code)
{
    struct exec_request request = exec_request_read(message);
    struct cell *cell = mem_alloc(sizeof *cell);
    cell->message = json_object_get(message);
    cell->request = cell_request_read(request.cell);
    cell->interrupt_ms = request.timeout_ms ? clock_ms() + request.timeout_ms : INT64_MAX;
    buf_add(&cell->code, code.data, code.len);
    TAILQ_INSERT_TAIL(&cells, cell, link);
    if (cell->request.close)
        cancel_other_cells(cell);
    return cell;
}

static bool is_turn_of(const struct cell *cell)
{
    for (const struct cell *other = TAILQ_FIRST(&cells); other != cell;
         other = TAILQ_NEXT(other, link))
        if (shares_context(cell, other))
            return false;
    return !writers_are_held() && (cell->request.close || interpreter_named(cell->request.name) ||
                                   !interpreters_are_full() || interpreter_oldest_idle());
}

static struct interpreter *start_interpreter(struct cell *cell)
{
    if (interpreters_are_full()) {
        struct interpreter *oldest = interpreter_oldest_idle();
        mem_set(&cell->evicted, oldest->child.name);
        interpreter_retire(oldest);
    }
    cell->has_new_interpreter = true;
    cell->was_reset = cell->request.has_variables && !cell->request.reset;
    return interpreter_start(cell->message, &cell->err);
}

static void close_context(struct cell *cell)
{
    struct interpreter *interpreter = interpreter_named(cell->request.name);
    if (interpreter)
        interpreter_retire(interpreter);
    cell->was_closed = true;
    set_state(cell, CELL_ENDED);
}

static void begin(struct cell *cell)
{
    struct interpreter *interpreter = interpreter_named(cell->request.name);
    if (interpreter && (cell->request.reset || interpreter->child.state == CHILD_ENDED))
        interpreter_retire(STEAL(interpreter));
    if (interpreter && !interpreter->dormant_pid)
        descendants_list(&interpreter->child, &cell->earlier);
    cell->interpreter = interpreter ? interpreter : start_interpreter(cell);
    set_state(cell, cell->interpreter ? CELL_RUNNING : CELL_ENDED);
    if (!cell->interpreter)
        return;
    struct exec_request request = exec_request_read(cell->message);
    interpreter_run(cell->interpreter, &request, buf_bytes(&cell->code));
    cell->oom_kills = oom_kills();
    cell->refused_pids = limit_hits_pids();
}

/* The main thread must get the signal, or it would sleep on. */
static void interrupt(struct cell *cell)
{
    struct supervised_child *child = &cell->interpreter->child;
    pid_t pid = child_pid(child);
    bool is_past_grace = cell->interrupts++ * INTERRUPT_INTERVAL_MS >= GRACE_MS;
    cell->interrupt_ms = clock_ms() + INTERRUPT_INTERVAL_MS;
    if (child->kills)
        return;
    if (is_past_grace ||
        (cell->has_new_interpreter && !interpreter_has_read_cell(cell->interpreter))) {
        child_kill(child);
    } else if (pid) {
        tgkill(pid, pid, SIGINT);
        descendants_kill_new(child, &cell->earlier);
    }
}

void cell_cancel(struct cell *cell)
{
    if (cell->stopped || cell->state > CELL_RUNNING)
        return;
    cell->stopped = "cancelled";
    cell->interrupt_ms = 0;
}

/* Syncing takes longer than a small cell, and one that has changed no file needs none. */
static void on_answer(struct cell *cell)
{
    if (!cell->interrupts) /* it has outrun its cancel */
        cell->stopped = NULL;
    char capture[CAPTURE_SIZE];
    if (captures_unchanged_since(capture))
        storage_check_exists();
    else
        child_check_storage(&cell->interpreter->child);
    set_state(cell, CELL_CHECKING);
}

/* One that was already dying when it was sent the cell is replaced. */
static void on_interpreter_end(struct cell *cell)
{
    if (cell->has_new_interpreter || cell->stopped ||
        interpreter_has_read_cell(cell->interpreter)) {
        set_state(cell, CELL_ENDED);
        return;
    }
    interpreter_release(STEAL(cell->interpreter));
    pids_free(&cell->earlier);
    set_state(cell, CELL_WAITING);
}

void cell_watch(const struct cell *cell, struct poller *poller)
{
    if (cell->state == CELL_WAITING && is_turn_of(cell))
        poller_wake_at(poller, 0);
    else if (cell->state <= CELL_RUNNING && !writers_are_held())
        poller_wake_at(poller, cell->interrupt_ms);
}

bool cell_serve(struct cell *cell)
{
    if (cell->state == CELL_RUNNING && cell->interpreter->state == INTERPRETER_ANSWERED)
        on_answer(cell);
    else if (cell->state == CELL_RUNNING && cell->interpreter->child.state == CHILD_ENDED)
        on_interpreter_end(cell);

    if (cell->state <= CELL_RUNNING && clock_ms() >= cell->interrupt_ms && !writers_are_held()) {
        cell->stopped = cell->stopped ? cell->stopped : "timed_out";
        if (cell->state == CELL_RUNNING)
            interrupt(cell);
        else
            set_state(cell, CELL_ENDED);
    }
    if (cell->state == CELL_WAITING && is_turn_of(cell)) {
        if (cell->request.close)
            close_context(cell);
        else
            begin(cell);
    }
    if (cell->state == CELL_CHECKING && !cell->interpreter->child.is_checking_storage)
        set_state(cell, CELL_ENDED);
    return cell->state == CELL_ENDED;
}

int cell_pipe(const struct cell *cell, size_t index)
{
    return cell->interpreter ? cell->interpreter->outputs[index] : -1;
}

/* The cells that wait behind it were sent before the worker could know what it leaves. */
static void update_waiting_cells(const struct cell *cell, bool has_variables)
{
    struct cell *other;
    TAILQ_FOREACH (other, &cells, link)
        if (shares_context(cell, other))
            other->request.has_variables = has_variables;
}

static void describe_run(const struct cell *cell, struct exec_reply *reply, struct cell_reply *end)
{
    const struct interpreter *interpreter = cell->interpreter;
    const struct supervised_child *child = &interpreter->child;
    bool saw_oom = oom_kills() > cell->oom_kills;
    end->has_run = interpreter_has_read_cell(interpreter);
    end->has_died = child->state == CHILD_ENDED;
    end->was_reset =
        cell->was_reset || (end->has_died && (end->has_run || !cell->has_new_interpreter));
    if (end->has_died) {
        reply->exit_code = child->exit.exit_code;
        reply->signal = child->exit.signal;
        reply->oom_killed = saw_oom && child->exit.signal == SIGKILL && !child->was_killed;
    }
    reply->oom_seen = saw_oom && !reply->oom_killed;
    reply->hit_memory = saw_oom;
    reply->hit_pids = limit_hits_pids() > cell->refused_pids;
    reply->hit_disk = limit_hits_disk();
}

static void cell_free(struct cell *cell)
{
    if (cell->interpreter)
        interpreter_release(cell->interpreter);
    TAILQ_REMOVE(&cells, cell, link);
    json_object_put(cell->message);
    buf_free(&cell->code);
    pids_free(&cell->earlier);
    free(cell->evicted);
    free(cell);
}

json_object *cell_finish(struct cell *cell, json_object *output, struct buf *raw)
{
    AUTO_JS json_object *taken = output;
    struct exec_reply reply = exec_reply_read(taken);
    struct cell_reply end = {
        .had_turn = cell->interpreter, .was_closed = cell->was_closed, .evicted = cell->evicted};
    reply.exit_code = reply.signal = -1;
    reply.stopped = cell->stopped;
    if (cell->interpreter) {
        describe_run(cell, &reply, &end);
        buf_add(raw, cell->interpreter->answer.data, cell->interpreter->answer.len);
        update_waiting_cells(cell, !end.has_died);
    } else if (cell->was_closed) {
        update_waiting_cells(cell, false);
    }
    AUTO_JS json_object *end_message = reply.cell = cell_reply_write(&end);
    json_object *whole = cell->err.code ? error_reply_of(&cell->err) : exec_reply_write(&reply);
    cell_free(cell);
    return whole;
}
