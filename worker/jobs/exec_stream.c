/* Output goes guest, worker, Redis, scheduler, Kafka, and each step waits for room in the next: the
 * guest gets credit only for what Redis has taken, and Redis holds a few chunks until Kafka has
 * them. */
#include "lib/util/text.h"
#include "worker/jobs/answer.h"
#include "worker/jobs/exec.h"

#define MAX_CHUNK ((size_t)(64 * KIB))
#define MAX_STREAM (64 * MIB)

void exec_stream_add(struct work *work, enum frame_type type, struct bytes data)
{
    struct exec_stream *stream = &work->exec->stream;
    int index = type == FRAME_STDERR;
    stream->total += (int64_t)data.len;
    stream->is_cut |= stream->total > MAX_STREAM || !js_bool(work->job, "stream");
    if (!stream->pending[!index].len)
        stream->first = index;
    buf_add(&stream->pending[index], data.data, data.len);
    exec_stream_pump(work);
}

static void on_stored(void *arg, const redisReply *reply)
{
    struct work *work = arg;
    struct exec_stream *stream = &work->exec->stream;
    bool full = text_equal(reply_text(reply), "full");
    stream->sending = false;
    stream->blocked = full && !stream->resumed;
    stream->is_cut |= !full && !text_equal(reply_text(reply), "more");
    call_grant(&work->exec->call, stream->owed);
    exec_stream_pump(work);
}

/* How much of one channel can go now. Text waits for the rest of a character. */
static size_t ready_bytes(const struct work *work, int index)
{
    const struct exec *exec = work->exec;
    const struct buf *pending = &exec->stream.pending[index];
    /* Escaping can make text six times as long. */
    size_t len = MIN(pending->len, MIN(MAX_CHUNK, work_result_room(work) / 8));
    return exec->base64 || (exec->over && len == pending->len) ? len
                                                               : utf8_whole(pending->data, len);
}

static void send_chunk(struct work *work, int index, size_t len)
{
    struct exec *exec = work->exec;
    struct exec_stream *stream = &exec->stream;
    AUTO_JS json_object *chunk = json_object_new_object();
    js_set_str(chunk, "channel", index ? "stderr" : "stdout");
    stream->lossy |= answer_set_output(
        chunk, "data", (struct bytes){stream->pending[index].data, len}, exec->base64);
    if (exec->base64)
        js_set_str(chunk, "output_encoding", "base64");
    if (work->earlier_runs)
        js_set_int(chunk, "attempt", work->earlier_runs + 1);
    buf_consume(&stream->pending[index], len);
    stream->first = !index;
    stream->owed = len;
    stream->sending = true;
    stream->resumed = false;

    struct command command = work_script(work, SCRIPT_OUTPUT);
    command_add_int(&command, ++stream->count);
    command_add(&command, js_text(chunk));
    redis_send(work->worker->daemon.redis, &command, on_stored, work);
}

void exec_stream_pump(struct work *work)
{
    struct exec_stream *stream = &work->exec->stream;
    if (stream->sending)
        return;
    if (stream->is_cut || work->session->dropped) {
        call_grant(&work->exec->call, stream->pending[0].len + stream->pending[1].len);
        buf_free(&stream->pending[0]);
        buf_free(&stream->pending[1]);
    }
    int index = ready_bytes(work, stream->first) ? stream->first : !stream->first;
    size_t len = ready_bytes(work, index);
    if (!len)
        exec_on_stream_idle(work);
    else if (!stream->blocked)
        send_chunk(work, index, len);
}

void exec_resume_output(struct work *work)
{
    work->exec->stream.blocked = false;
    work->exec->stream.resumed = true;
    exec_stream_pump(work);
}

void exec_cut_stream(struct work *work)
{
    work->exec->stream.is_cut = true;
    exec_stream_pump(work);
}
