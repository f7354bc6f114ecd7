#include "worker/channel.h"

#include <stdatomic.h>

#include "base/conn.h"

#define BUSY_PING_MS 1000 /* also keeps proxies from dropping the channel of a silent command */
#define MOST_UNANSWERED 20

struct channel {
    struct loop *loop;
    struct conn *conn;
    atomic_bool up;
    const char *trouble;
    struct waiter *greeter; /* during the handshake */
    LIST_HEAD(, call) calls;
    uint32_t last_stream;

    struct watch *timer;
    bool timer_is_busy;
    int64_t quiet_ping_ms;
    int unanswered; /* pings; counted, not timed, so that a pause of the worker blames no guest */

    loop_fn *on_cut;
    void *arg;
};

static void close_call(struct call *call)
{
    LIST_REMOVE(call, link);
    call->channel = NULL;
}

void channel_cut(struct channel *channel, const char *why)
{
    if (!channel->conn)
        return;
    bool was_idle = channel->up && LIST_EMPTY(&channel->calls);
    conn_free(STEAL(channel->conn));
    watch_stop(channel->timer);
    channel->trouble = why;
    channel->up = false;
    if (channel->greeter)
        waiter_wake(STEAL(channel->greeter));
    for (struct call *call; (call = LIST_FIRST(&channel->calls));) {
        close_call(call);
        call->events->on_end(call->arg, NULL, bytes_of(""));
    }
    if (was_idle)
        channel->on_cut(channel->arg);
}

static void on_close(void *arg, const char *why)
{
    channel_cut(arg, why);
}

static void set_timer(struct channel *channel, bool busy)
{
    channel->timer_is_busy = busy;
    watch_after(channel->timer,
                busy ? MIN(BUSY_PING_MS, channel->quiet_ping_ms) : channel->quiet_ping_ms);
}

static void on_timer(void *arg)
{
    struct channel *channel = arg;
    bool busy = !channel->up || !LIST_EMPTY(&channel->calls);
    if (++channel->unanswered > MOST_UNANSWERED) {
        channel_cut(channel, "the guest does not answer");
        return;
    }
    if (!busy)
        conn_shrink(channel->conn);
    if (channel->up)
        frame_write(conn_output(channel->conn), FRAME_PING, 0, bytes_of(""));
    set_timer(channel, busy);
}

static bool on_hello(struct channel *channel, const struct frame *frame)
{
    AUTO_JS json_object *hello = frame_message(frame, NULL);
    if (js_int(hello, "version", 0) != CHANNEL_VERSION)
        return false;
    channel->up = true;
    waiter_wake(STEAL(channel->greeter));
    return true;
}

/* False if the guest has broken the protocol. */
static bool on_call_frame(struct call *call, const struct frame *frame)
{
    if (frame->type == FRAME_CREDIT) {
        /* Credit for data that the guest has not read would let the send buffer grow for ever. */
        call->credit += frame_credit(frame);
        if (call->credit > STREAM_WINDOW || conn_unsent(call->channel->conn) > 2 * STREAM_WINDOW)
            return false;
        if (call->events->on_credit)
            call->events->on_credit(call->arg);
    } else if (frame->type == FRAME_REPLY) {
        struct bytes raw;
        json_object *reply = frame_message(frame, &raw);
        if (!reply)
            return false;
        close_call(call);
        call->events->on_end(call->arg, reply, raw);
    } else {
        if (frame->payload.len > call->window)
            return false;
        call->window -= frame->payload.len;
        call->events->on_data(call->arg, frame->type, frame->payload);
    }
    return true;
}

static bool on_frame(struct channel *channel, const struct frame *frame)
{
    channel->unanswered = 0;
    if (frame->type == FRAME_HELLO)
        return on_hello(channel, frame);
    struct call *call;
    LIST_FOREACH (call, &channel->calls, link)
        if (call->stream == frame->stream)
            return on_call_frame(call, frame);
    return frame->stream <= channel->last_stream; /* a pong, or the rest of an abandoned call */
}

static void on_input(void *arg, struct buf *input)
{
    struct channel *channel = arg;
    for (;;) {
        struct frame frame;
        enum frame_verdict verdict = frame_read(buf_bytes(input), FROM_GUEST, channel->up, &frame);
        if (verdict == FRAME_PARTIAL)
            return;
        if (verdict == FRAME_ILLEGAL || !on_frame(channel, &frame))
            channel_cut(channel, "the guest broke the protocol, or speaks another version of it");
        if (!channel->conn)
            return;
        buf_consume(input, FRAME_HEADER_SIZE + frame.payload.len);
    }
}

struct channel *channel_new(struct loop *loop, int64_t quiet_ping_ms, loop_fn *on_cut, void *arg)
{
    struct channel *channel = mem_alloc(sizeof *channel);
    channel->loop = loop;
    channel->trouble = "it was never attached";
    channel->timer = watch_timer(loop, on_timer, channel);
    channel->quiet_ping_ms = quiet_ping_ms;
    channel->on_cut = on_cut;
    channel->arg = arg;
    LIST_INIT(&channel->calls);
    return channel;
}

void channel_attach(struct channel *channel, int fd, const char *secret, int64_t fence,
                    struct waiter *waiter)
{
    static const struct conn_events events = {on_input, on_close};
    channel->conn = conn_new(channel->loop, fd, &events, channel);
    channel->greeter = waiter;
    channel->last_stream = 0;
    channel->unanswered = 0;
    set_timer(channel, true);

    AUTO_JS json_object *hello = json_object_new_object();
    js_set_int(hello, "version", CHANNEL_VERSION);
    js_set_str(hello, "secret", secret);
    js_set_int(hello, "fence", fence);
    frame_write_message(conn_output(channel->conn), FRAME_HELLO, 0, hello, bytes_of(""));
}

bool channel_is_up(const struct channel *channel)
{
    return channel->up;
}

const char *channel_trouble(const struct channel *channel)
{
    return channel->trouble;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    conn_free(channel->conn);
    watch_free(channel->timer);
    free(channel);
}

bool call_open(struct call *call, struct channel *channel, json_object *request, struct bytes raw)
{
    if (channel->last_stream == UINT32_MAX)
        channel_cut(channel, "its stream numbers ran out");
    if (!channel->up)
        return false;
    call->channel = channel;
    call->stream = ++channel->last_stream;
    call->credit = call->window = STREAM_WINDOW;
    LIST_INSERT_HEAD(&channel->calls, call, link);
    frame_write_message(conn_output(channel->conn), FRAME_OPEN, call->stream, request, raw);
    if (!channel->timer_is_busy)
        set_timer(channel, true);
    return true;
}

size_t call_send(struct call *call, struct bytes data)
{
    size_t total = MIN(data.len, call->credit);
    for (size_t at = 0; at < total; at += FRAME_DATA_MAX)
        frame_write(conn_output(call->channel->conn), FRAME_DATA, call->stream,
                    (struct bytes){data.data + at, MIN(total - at, FRAME_DATA_MAX)});
    call->credit -= total;
    return total;
}

void call_send_end(struct call *call, json_object *totals)
{
    if (call->channel)
        frame_write_message(conn_output(call->channel->conn), FRAME_END, call->stream, totals,
                            bytes_of(""));
}

void call_grant(struct call *call, size_t bytes)
{
    if (!call->channel || !bytes)
        return;
    call->window += bytes;
    frame_write_credit(conn_output(call->channel->conn), call->stream, bytes);
}

void call_cancel(struct call *call)
{
    if (call->channel)
        frame_write(conn_output(call->channel->conn), FRAME_CANCEL, call->stream, bytes_of(""));
}

void call_abandon(struct call *call)
{
    call_cancel(call);
    if (call->channel)
        close_call(call);
}
