#include "guest/exec/run.h"

#include <assert.h>
#include <sys/queue.h>

#include "guest/base/writers.h"
#include "guest/exec/command.h"
#include "guest/exec/id_ring.h"
#include "guest/exec/preflight.h"
#include "guest/exec/process.h"
#include "guest/exec/process_request.h"
#include "guest/exec/upload.h"
#include "guest/exec/watchers.h"
#include "guest/transport/connection.h"
#include "lib/util/state.h"
#include "lib/util/text.h"

#define MAX_KEPT_REPLIES 256
#define MAX_KEPT_BYTES ((size_t)(64 * MIB))

enum run_state {
    RUN_UPLOADING, /* its input is arriving */
    RUN_QUEUED,    /* until the stale run of its group has ended, and no save holds it back */
    RUN_ACTIVE,
    RUN_FINISHED, /* its reply is kept */
};

static const struct state states[] = {
    [RUN_UPLOADING] = {"uploading", STATE_BIT(RUN_QUEUED) | STATE_BIT(RUN_FINISHED)},
    [RUN_QUEUED] = {"queued", STATE_BIT(RUN_ACTIVE) | STATE_BIT(RUN_FINISHED)},
    [RUN_ACTIVE] = {"active", STATE_BIT(RUN_FINISHED)},
    [RUN_FINISHED] = {"finished", 0},
};

struct run {
    enum run_state state;
    TAILQ_ENTRY(run) link;
    char *id;    /* or NULL, and then it cannot be joined */
    char *group; /* or NULL */
    bool is_transient;
    bool is_acknowledged; /* before it has finished */

    uint32_t stream;  /* 0 while no worker waits */
    bool was_joined;  /* and so streams no more output */
    bool lost_frames; /* the worker that joined had asked for a stream */

    /* RUN_UPLOADING and RUN_QUEUED */
    json_object *request;
    struct buf input;
    int upload; /* a file that stands for `input`, or -1 */

    /* RUN_ACTIVE has one of these. */
    struct command *command;
    struct pending_request *pending;

    /* RUN_FINISHED */
    json_object *reply;
    struct buf raw;
    size_t kept_bytes;
};

/* The finished runs are in the order in which they finished. */
static TAILQ_HEAD(, run) runs = TAILQ_HEAD_INITIALIZER(runs);
static size_t unfinished_count;
static size_t kept_count;
static size_t kept_bytes;

/* Two rings, so that routine acknowledgements do not push out the ids that a worker still needs. */
static struct id_ring acknowledged;
static struct id_ring evicted;

/* Freed in the loop's next iteration, so that closing its pipes does not delay its reply. */
static struct command *ended_command;

/* The body may free or finish the current run, but no other. */
#define RUNS_EACH(run)                                                                             \
    for (struct run *run = TAILQ_FIRST(&runs), *next; run && (next = TAILQ_NEXT(run, link), true); \
         run = next)

static void set_state(struct run *run, enum run_state state)
{
    state_check_move(states, run->state, state);
    run->state = state;
    assert((run->command || run->pending) == (state == RUN_ACTIVE));
    assert((run->reply != NULL) == (state == RUN_FINISHED));
    if (state == RUN_QUEUED)
        return;
    js_cleanup(&run->request);
    buf_free(&run->input);
    fd_close(&run->upload);
}

static json_object *reply_of_kind(enum exec_kind kind)
{
    struct exec_reply reply = exec_reply_read(NULL);
    reply.kind = exec_kind_name(kind);
    return exec_reply_write(&reply);
}

/* Frees a finished run. Its id goes to `ring`, unless that is NULL. */
static void forget(struct run *run, struct id_ring *ring)
{
    assert(run->state == RUN_FINISHED);
    if (ring && run->id)
        id_ring_add(ring, run->id);
    TAILQ_REMOVE(&runs, run, link);
    kept_count--;
    kept_bytes -= run->kept_bytes;
    json_object_put(run->reply);
    buf_free(&run->raw);
    free(run->id);
    free(run->group);
    free(run);
}

static void evict_oldest(void)
{
    RUNS_EACH (run) {
        if (kept_count <= MAX_KEPT_REPLIES && kept_bytes <= MAX_KEPT_BYTES)
            return;
        if (run->state == RUN_FINISHED)
            forget(run, &evicted);
    }
}

static void send_reply(struct run *run)
{
    if (run->lost_frames && exec_kind_of(run->reply) == EXEC_FINISHED)
        js_set_bool(run->reply, "stream_is_cut", true);
    if (run->stream)
        connection_reply(run->stream, json_object_get(run->reply), buf_bytes(&run->raw));
    run->stream = 0;
}

/* Takes over `reply`, and may free the run. One that did not start leaves no trace, so that its id
 * can be sent again. */
static void finish(struct run *run, json_object *reply)
{
    run->reply = reply;
    set_state(run, RUN_FINISHED);
    send_reply(run);
    TAILQ_REMOVE(&runs, run, link);
    TAILQ_INSERT_TAIL(&runs, run, link);
    run->kept_bytes = js_size(reply) + run->raw.size;
    kept_bytes += run->kept_bytes;
    kept_count++;
    unfinished_count--;

    enum exec_kind kind = exec_kind_of(reply);
    if (kind == EXEC_UNSTARTED || kind == EXEC_NEEDS || run->is_transient || !run->id)
        forget(run, NULL);
    else if (run->is_acknowledged)
        forget(run, &acknowledged);
}

/* Returns the reply, or NULL if the run is now active. */
static json_object *start_program(struct run *run, json_object *message, struct bytes input)
{
    struct exec_request request = exec_request_read(message);
    struct exec_reply checks = exec_reply_read(NULL);
    struct error err;
    struct user user;
    if (!preflight(message, &user, &checks, &err))
        return error_reply_of(&err);
    if (checks.missing || checks.stale_env) {
        AUTO_JS json_object *missing = checks.missing;
        checks.kind = exec_kind_name(EXEC_NEEDS);
        return exec_reply_write(&checks);
    }
    if (request.process) {
        struct process *process = process_start(message, input, &err);
        if (!process)
            return error_reply_of(&err);
        process->made_workdir = checks.made_workdir;
        run->pending = process_request_await_start(process, &request);
        return NULL;
    }
    uint32_t stream = request.stream && !run->was_joined ? run->stream : 0;
    run->command =
        command_start(message, input, run->upload, stream, user.ids.uid, checks.made_workdir, &err);
    return run->command ? NULL : error_reply_of(&err);
}

static void start(struct run *run, json_object *message, struct bytes input)
{
    struct exec_request request = exec_request_read(message);
    struct error err;
    json_object *reply = NULL;
    if (!request.process_request)
        reply = start_program(run, message, input);
    else if (!(run->pending = process_request_start(&request, input, &err)))
        reply = error_reply_of(&err);
    if (reply)
        finish(run, reply);
    else
        set_state(run, RUN_ACTIVE);
}

/* May free the run. */
static void cancel(struct run *run)
{
    if (run->command && run->is_transient) /* its worker may give no more credit */
        command_stop_streaming(run->command);
    if (run->command)
        command_cancel(run->command);
    else if (run->pending)
        process_request_cancel(run->pending);
    else if (run->state == RUN_QUEUED || run->state == RUN_UPLOADING)
        finish(run, reply_of_kind(EXEC_UNSTARTED));
}

static void detach(struct run *run)
{
    run->stream = 0;
    if (run->command)
        command_stop_streaming(run->command);
}

static struct run *find(const char *id)
{
    RUNS_EACH (run)
        if (id && text_equal(run->id, id))
            return run;
    return NULL;
}

static void join(struct run *run, uint32_t stream, bool wants_stream)
{
    if (run->stream) {
        struct error err;
        error_set(&err, ERROR_SANDBOX_FAILED, "another request has joined this run");
        connection_reply_error(run->stream, &err);
    }
    detach(run);
    run->stream = stream;
    run->was_joined = true;
    run->lost_frames = wants_stream;
    if (run->state == RUN_FINISHED)
        send_reply(run);
}

static void join_start(struct process *process, uint32_t stream, const struct exec_request *request)
{
    AUTO_BUF struct buf raw = {0};
    json_object *reply = process_request_join_start(process, request, &raw);
    connection_reply(stream, reply, buf_bytes(&raw));
}

/* False if the request is for a new run. */
static bool join_if_known(uint32_t stream, const struct exec_request *request)
{
    const char *id = request->run;
    struct process *process = process_of_run(id);
    struct run *run = find(id);
    if (process && !(run && run->state == RUN_ACTIVE))
        join_start(process, stream, request);
    else if (run)
        join(run, stream, request->stream);
    else if (id && (id_ring_has(&acknowledged, id) || id_ring_has(&evicted, id)))
        connection_reply(stream, reply_of_kind(EXEC_FORGOTTEN), bytes_of(""));
    else if (request->join)
        connection_reply(stream, reply_of_kind(EXEC_UNSTARTED), bytes_of(""));
    else
        return false;
    return true;
}

static void acknowledge(struct run *run)
{
    if (run->state == RUN_FINISHED)
        forget(run, &acknowledged);
    else
        run->is_acknowledged = true;
}

/* No job waits for the earlier runs of a group: their results are stored, or their worker is gone.
 */
static void supersede(const char *group)
{
    RUNS_EACH (run) {
        if (!group || !text_equal(run->group, group))
            continue;
        bool is_finished = run->state == RUN_FINISHED;
        acknowledge(run);
        if (!is_finished)
            cancel(run);
    }
}

static bool may_start(const struct run *queued)
{
    RUNS_EACH (run)
        if (queued->group && run->state == RUN_ACTIVE && text_equal(run->group, queued->group))
            return false;
    return !writers_are_held();
}

void runs_open(uint32_t stream, json_object *message, struct bytes input)
{
    struct exec_request request = exec_request_read(message);
    if (join_if_known(stream, &request))
        return;
    supersede(request.group);
    if (unfinished_count == MAX_ACTIVE_RUNS) {
        struct error err;
        error_set(&err, ERROR_SANDBOX_FAILED,
                  "the sandbox is already running %d jobs: retry when one has ended",
                  MAX_ACTIVE_RUNS);
        connection_reply_error(stream, &err);
        return;
    }
    struct run *run = mem_alloc(sizeof *run);
    *run = (struct run){.state = request.uploads ? RUN_UPLOADING : RUN_QUEUED,
                        .upload = -1,
                        .id = mem_strdup(request.run),
                        .group = mem_strdup(request.group),
                        .is_transient = request.transient,
                        .stream = stream};
    TAILQ_INSERT_TAIL(&runs, run, link);
    unfinished_count++;
    if (request.uploads || !may_start(run)) {
        run->request = json_object_get(message);
        buf_add(&run->input, input.data, input.len);
    } else {
        start(run, message, input);
        evict_oldest();
    }
}

void runs_acknowledge(struct bytes id)
{
    AUTO_FREE char *text = mem_strndup(id.data, id.len);
    struct run *run = find(text);
    if (run)
        acknowledge(run);
}

void runs_cancel_commands(void)
{
    RUNS_EACH (run)
        if (!run->pending)
            cancel(run);
}

/* May free the run. */
static void on_upload_frame(struct run *run, const struct frame *frame)
{
    struct error err;
    if (!upload_on_frame(&run->upload, frame, &err))
        finish(run, error_reply_of(&err));
    else if (frame->type == FRAME_END)
        set_state(run, RUN_QUEUED);
}

void runs_on_frame(const struct frame *frame)
{
    RUNS_EACH (run) {
        if (run->stream != frame->stream)
            continue;
        if (frame->type == FRAME_CREDIT && run->command)
            command_add_credit(run->command, frame_credit(frame));
        else if (frame->type == FRAME_CANCEL)
            cancel(run);
        else if (run->state == RUN_UPLOADING)
            on_upload_frame(run, frame);
        return;
    }
}

void runs_on_disconnect(void)
{
    RUNS_EACH (run) {
        detach(run);
        if (run->is_transient || run->state == RUN_UPLOADING) {
            mem_set(&run->id, NULL); /* so that a retry is a new run */
            cancel(run);
        }
    }
}

void runs_watch(struct poller *poller)
{
    command_free(STEAL(ended_command));
    RUNS_EACH (run) {
        if (run->command)
            command_watch(run->command, poller);
        else if (run->pending)
            process_request_watch(run->pending, poller);
        else if (run->state == RUN_QUEUED && may_start(run))
            poller_wake_at(poller, 0);
    }
}

static void serve_active(struct run *run, const struct poller *poller)
{
    json_object *reply = run->command ? command_serve(run->command, poller, &run->raw)
                                      : process_request_serve(run->pending, &run->raw);
    if (!reply)
        return;
    command_free(ended_command);
    ended_command = STEAL(run->command);
    process_request_free(STEAL(run->pending));
    finish(run, reply);
}

void runs_serve(const struct poller *poller)
{
    RUNS_EACH (run) {
        if (run->state == RUN_ACTIVE)
            serve_active(run, poller);
        else if (run->state == RUN_QUEUED && may_start(run))
            start(run, run->request, buf_bytes(&run->input));
    }
    evict_oldest();
    watchers_sweep();
}
