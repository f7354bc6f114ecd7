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

static void answer(uint32_t stream, json_object *reply)
{
    frame_write_message(connection_output(), FRAME_REPLY, stream, reply, bytes_of(""));
}

static void answer_unstarted(uint32_t stream)
{
    AUTO_JS json_object *reply = json_object_new_object();
    js_set_str(reply, "kind", exec_kind_name(EXEC_UNSTARTED));
    js_set_bool(reply, "unstarted", true);
    answer(stream, reply);
}

/* False unless the request has started a named process. */
static bool join_process(uint32_t stream, const json_object *request)
{
    const struct process *process = process_of_run(js_str(request, "run"));
    if (!process)
        return false;
    AUTO_JS json_object *reply = json_object_new_object();
    js_set_str(reply, "kind", exec_kind_name(EXEC_PROCESS));
    process_describe(process, reply);
    js_copy_member(reply, request, "made_workdir");
    answer(stream, reply);
    return true;
}

static bool begin(uint32_t stream, json_object *request, struct bytes input, struct error *err)
{
    if (!js_str(request, "process"))
        return run_begin(stream, request, input, err);
    return process_start(request, input, err) && join_process(stream, request);
}

static void start(uint32_t stream, json_object *request, struct bytes input)
{
    struct error err;
    AUTO_JS json_object *needs = json_object_new_object();
    if (!preflight(request, needs, &err) ||
        (!js_len(needs) && !begin(stream, request, input, &err))) {
        connection_reply_error(stream, &err);
    } else if (js_len(needs)) {
        js_set_str(needs, "kind", exec_kind_name(EXEC_NEEDS));
        answer(stream, needs);
    }
}

void exec_on_disconnect(void)
{
    waiting.stream = 0;
    js_cleanup(&waiting.request);
    buf_free(&waiting.input);
}

void exec_open(uint32_t stream, json_object *request, struct bytes input)
{
    if (run_join(stream, request) || join_process(stream, request))
        return;
    if (js_bool(request, "join")) {
        answer_unstarted(stream);
    } else if (!run_is_active()) {
        start(stream, request, input);
    } else { /* what is running was started for a worker that has gone, and has no job left */
        exec_on_disconnect();
        run_cancel();
        waiting.stream = stream;
        waiting.request = json_object_get(request);
        buf_add(&waiting.input, input.data, input.len);
    }
}

void exec_on_frame(const struct frame *frame)
{
    if (frame->stream != waiting.stream || frame->type != FRAME_CANCEL)
        return;
    answer_unstarted(waiting.stream);
    exec_on_disconnect();
}

void exec_serve(void)
{
    if (!waiting.stream || run_is_active())
        return;
    start(waiting.stream, waiting.request, buf_bytes(&waiting.input));
    exec_on_disconnect();
}
