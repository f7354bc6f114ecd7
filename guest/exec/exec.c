#include "guest/exec/exec.h"

#include "guest/exec/preflight.h"
#include "guest/exec/process.h"
#include "guest/exec/run.h"
#include "guest/transport/connection.h"

static struct {
    uint32_t stream; /* 0 if none waits */
    json_object *request;
    struct buf input;
} waiting;

static void reply_unstarted(uint32_t stream)
{
    struct exec_reply reply = exec_reply_read(NULL);
    reply.kind = exec_kind_name(EXEC_UNSTARTED);
    reply.unstarted = true;
    connection_reply(stream, exec_reply_write(&reply), bytes_of(""));
}

/* False if `process` is NULL. */
static bool reply_with_process(uint32_t stream, const struct process *process, bool made_workdir)
{
    struct process_reply reply = process_describe(process);
    reply.made_workdir = made_workdir;
    if (process)
        connection_reply(stream, process_encode_reply(&reply), bytes_of(""));
    return process != NULL;
}

static void start(uint32_t stream, json_object *message, struct bytes input)
{
    struct error err;
    struct exec_reply checks = exec_reply_read(NULL);
    bool ok = preflight(message, &checks, &err);
    if (checks.missing || checks.stale_env) {
        checks.kind = exec_kind_name(EXEC_NEEDS);
        connection_reply(stream, exec_reply_write(&checks), bytes_of(""));
        json_object_put(checks.missing);
    } else if (ok && exec_request_read(message).process) {
        ok = reply_with_process(stream, process_start(message, input, &err), checks.made_workdir);
    } else if (ok) {
        ok = run_start(stream, message, input, checks.made_workdir, &err);
    }
    if (!ok)
        connection_reply_error(stream, &err);
}

void exec_on_disconnect(void)
{
    waiting.stream = 0;
    js_cleanup(&waiting.request);
    buf_free(&waiting.input);
}

void exec_open(uint32_t stream, json_object *message, struct bytes input)
{
    struct exec_request request = exec_request_read(message);
    if (run_join(stream, &request) ||
        reply_with_process(stream, process_of_run(request.run), false))
        return;
    if (request.join) {
        reply_unstarted(stream);
    } else if (!run_is_active()) {
        start(stream, message, input);
    } else { /* the active run is stale: its worker has gone, and no job waits for it */
        exec_on_disconnect();
        run_cancel();
        waiting.stream = stream;
        waiting.request = json_object_get(message);
        buf_add(&waiting.input, input.data, input.len);
    }
}

void exec_on_frame(const struct frame *frame)
{
    if (frame->stream != waiting.stream || frame->type != FRAME_CANCEL)
        return;
    reply_unstarted(waiting.stream);
    exec_on_disconnect();
}

void exec_serve(void)
{
    if (!waiting.stream || run_is_active())
        return;
    start(waiting.stream, waiting.request, buf_bytes(&waiting.input));
    exec_on_disconnect();
}
