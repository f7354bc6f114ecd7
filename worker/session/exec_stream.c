/* Output flows from the guest through the worker, Redis and a scheduler to Kafka, with backpressure
 * at each step: the guest gets credit only for what Redis has taken, and Redis holds a few chunks
 * until Kafka has them. */
#include "lib/util/base64.h"
#include "worker/session/exec.h"
#include "worker/session/private.h"

#define MAX_CHUNK ((size_t)(64 * KIB))
#define MAX_STREAM (64 * MIB)

bool output_set(json_object *to, const char *key, struct bytes data, bool base64)
{
    AUTO_BUF struct buf text = {0};
    bool is_lossy = false;
    if (base64)
        base64_encode(&text, data);
    else
        is_lossy = utf8_scrub(&text, data);
    js_set_bytes(to, key, buf_bytes(&text));
    return is_lossy;
}

void exec_stream_add(struct job_run *job, enum frame_type type, struct bytes data)
{
    struct exec_stream *stream = &job->exec->stream;
    int index = type == FRAME_STDERR;
    stream->total_bytes += (int64_t)data.len;
    stream->is_truncated |= stream->total_bytes > MAX_STREAM || !job->exec->request.stream;
    if (!stream->pending[!index].len)
        stream->first = index;
    buf_add(&stream->pending[index], data.data, data.len);
    exec_pump(job);
}

static void on_stored(void *arg, const struct output_reply *reply)
{
    struct job_run *job = arg;
    struct exec_stream *stream = &job->exec->stream;
    bool is_full = reply->verdict == SCRIPT_FULL;
    stream->state = is_full && stream->state == STREAM_SENDING ? STREAM_BLOCKED : STREAM_READY;
    stream->is_truncated |= !is_full && reply->verdict != SCRIPT_OK;
    call_grant(&job->exec->call, stream->unacknowledged);
    exec_pump(job);
}

/* How much of one stream can go now. Text waits for the rest of a character. */
static size_t ready_bytes(const struct job_run *job, int index)
{
    const struct exec *exec = job->exec;
    const struct buf *pending = &exec->stream.pending[index];
    /* Escaping can make text six times as long. */
    size_t len = MIN(pending->len, MIN(MAX_CHUNK, job_result_room(job) / 8));
    bool is_last = !exec->call.channel && len == pending->len;
    return exec->base64 || is_last ? len : utf8_complete_len(pending->data, len);
}

static void send_chunk(struct job_run *job, int index, size_t len)
{
    struct exec *exec = job->exec;
    struct exec_stream *stream = &exec->stream;
    AUTO_JS json_object *chunk = json_object_new_object();
    js_set_str(chunk, "channel", index ? "stderr" : "stdout");
    stream->is_lossy |=
        output_set(chunk, "data", (struct bytes){stream->pending[index].data, len}, exec->base64);
    if (exec->base64)
        js_set_str(chunk, "output_encoding", "base64");
    if (job->lost_runs)
        js_set_int(chunk, "attempt", job->lost_runs + 1);
    buf_consume(&stream->pending[index], len);
    stream->first = !index;
    stream->unacknowledged = len;
    stream->state = STREAM_SENDING;

    struct output_args args = {.session = job->session->key,
                               .fence = job->session->fence,
                               .id = job->spec.common.id,
                               .seq = job->seq,
                               .number = ++stream->chunks,
                               .chunk = js_text(chunk)};
    script_send(job->context.services->redis, script_output(&args, on_stored, job));
}

void exec_stream_pump(struct job_run *job)
{
    ASSERT_ON_LOOP();
    struct exec *exec = job->exec;
    struct exec_stream *stream = &exec->stream;
    if (stream->state == STREAM_SENDING || stream->state == STREAM_SENDING_RESUMED)
        return;
    if (stream->is_truncated || job->session->dropped) {
        call_grant(&exec->call, stream->pending[0].len + stream->pending[1].len);
        buf_free(&stream->pending[0]);
        buf_free(&stream->pending[1]);
    }
    int index = ready_bytes(job, stream->first) ? stream->first : !stream->first;
    size_t len = ready_bytes(job, index);
    if (len && stream->state == STREAM_READY)
        send_chunk(job, index, len);
    else if (!len && !exec->call.channel)
        exec_on_drained(job);
}

void exec_stream_resume(struct job_run *job)
{
    struct exec_stream *stream = &job->exec->stream;
    if (stream->state == STREAM_SENDING)
        stream->state = STREAM_SENDING_RESUMED;
    else if (stream->state == STREAM_BLOCKED)
        stream->state = STREAM_READY;
    exec_pump(job);
}

void exec_stream_truncate(struct job_run *job)
{
    job->exec->stream.is_truncated = true;
    exec_pump(job);
}
