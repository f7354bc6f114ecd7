#include "worker/sandbox/channel.h"

#include <stdatomic.h>
#include <stdio.h>

#include "lib/net/conn.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define BUSY_PING_MS 1000 /* also keeps proxies from dropping the channel of a silent command */
#define MAX_UNANSWERED 20
#define MAX_WASTE 100000 /* between two pings: frames that serve nothing, and their KiB */
#define STEADY_MS 2000   /* a channel that lasted this long has not been cut in succession */
#define FREE_CUTS 6
#define MAX_BREACHES 3 /* one may be the fault of what carries the channel */

struct channel {
    struct loop *loop;
    struct conn *conn;
    atomic_bool up;
    char trouble[512];
    uint32_t last_stream;
    struct waiter *greeter; /* during the handshake */
    LIST_HEAD(, call) calls;
    struct proxy *proxy; /* or NULL */

    /* How much may wait to be sent, for open calls and for those that have ended. */
    size_t shares;
    size_t leftover;

    size_t waste;
    int64_t attached_ms;
    int quick_cuts;
    int breaches;

    struct watch *timer;
    bool timer_is_busy;
    int64_t quiet_ping_ms;
    int unanswered; /* pings; counted, not timed, so that a pause of the worker blames no guest */

    bool (*may_ping)(const void *arg);
    const void *ping_arg;

    char life[33];
    bool found_no_guest;
    loop_fn *on_cut;
    void *arg;
};

static void close_call(struct channel *channel, struct call *call)
{
    channel->shares -= call->share;
    channel->leftover = MIN(channel->leftover + call->share, FRAME_REPLY_MAX);
    LIST_REMOVE(call, link);
    call->channel = NULL;
}

void channel_cut(struct channel *channel, const char *why)
{
    if (!channel->conn)
        return;
    bool was_idle = channel->up && LIST_EMPTY(&channel->calls);
    snprintf(channel->trouble, sizeof channel->trouble, "%s", why);
    proxy_on_cut(channel->proxy);
    conn_free(STEAL(channel->conn));
    watch_stop(channel->timer);
    channel->up = false;
    channel->quick_cuts =
        clock_ms() - channel->attached_ms < STEADY_MS ? channel->quick_cuts + 1 : 0;
    if (channel->greeter)
        waiter_wake(STEAL(channel->greeter));
    for (struct call *call; (call = LIST_FIRST(&channel->calls));) {
        close_call(channel, call);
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
    channel->waste = 0;
    if (channel->up && channel->may_ping && !channel->may_ping(channel->ping_arg)) {
        set_timer(channel, true);
        return;
    }
    if (++channel->unanswered > MAX_UNANSWERED) {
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
    snprintf(channel->life, sizeof channel->life, "%s", js_str_or(hello, "life", ""));
    channel->found_no_guest = js_bool(hello, "gone");
    if (channel->found_no_guest) {
        channel_cut(channel, "its guest is not running");
        return true;
    }
    if (!text_is_word(channel->life))
        return false;
    channel->up = true;
    waiter_wake(STEAL(channel->greeter));
    return true;
}

/* A guest that answers, gives credit or uses it, but does not read, would let the send buffer grow
 * for ever. Each call may have its request and one window there. */
static bool is_clogged(struct channel *channel)
{
    size_t unsent = conn_unsent(channel->conn);
    channel->leftover = MIN(channel->leftover, unsent);
    return unsent > channel->shares + channel->leftover + STREAM_WINDOW +
                        (channel->proxy ? MAX_PROXY_UNSENT : 0);
}

static bool may_waste(struct channel *channel, const struct frame *frame)
{
    channel->waste += 1 + frame->payload.len / KIB;
    return channel->waste <= MAX_WASTE;
}

/* False if the guest has broken the protocol. */
static bool on_call_frame(struct call *call, const struct frame *frame)
{
    if (frame->type == FRAME_CREDIT) {
        call->credit += frame_credit(frame);
        if (call->credit > STREAM_WINDOW ||
            (!frame_credit(frame) && !may_waste(call->channel, frame)))
            return false;
        if (call->events->on_credit)
            call->events->on_credit(call->arg);
    } else if (frame->type == FRAME_REPLY) {
        struct bytes raw;
        json_object *reply = frame_message(frame, &raw);
        if (!reply)
            return false;
        close_call(call->channel, call);
        call->events->on_end(call->arg, reply, raw);
    } else {
        if (frame->payload.len > call->window ||
            (!frame->payload.len && !may_waste(call->channel, frame)))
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
    if (is_clogged(channel))
        return false;
    if (frame->stream & TUNNEL_BIT)
        return channel->proxy && proxy_on_frame(channel->proxy, channel->conn, frame);
    if (frame->type == FRAME_TUNNEL || frame->type == FRAME_SHUT || frame->type == FRAME_CANCEL)
        return false;
    struct call *call;
    LIST_FOREACH (call, &channel->calls, link)
        if (call->stream == frame->stream)
            return on_call_frame(call, frame);
    /* A pong, or the rest of an abandoned call. */
    return frame->stream <= channel->last_stream && may_waste(channel, frame);
}

static void on_input(void *arg, struct buf *input)
{
    struct channel *channel = arg;
    for (;;) {
        struct frame frame;
        enum frame_verdict verdict = frame_read(buf_bytes(input), FROM_GUEST, channel->up, &frame);
        if (verdict == FRAME_PARTIAL)
            return;
        if (verdict == FRAME_ILLEGAL || !on_frame(channel, &frame)) {
            channel->breaches += channel->up;
            channel_cut(channel, "the guest broke the protocol, or speaks another version of it");
        }
        if (!channel->conn)
            return;
        buf_consume(input, FRAME_HEADER_SIZE + frame.payload.len);
    }
}

struct channel *channel_new(struct loop *loop, int64_t quiet_ping_ms, loop_fn *on_cut, void *arg)
{
    struct channel *channel = mem_alloc(sizeof *channel);
    channel->loop = loop;
    channel->timer = watch_timer(loop, on_timer, channel);
    channel->quiet_ping_ms = quiet_ping_ms;
    channel->on_cut = on_cut;
    channel->arg = arg;
    LIST_INIT(&channel->calls);
    return channel;
}

void channel_hand_over(struct channel *channel, loop_fn *on_cut, void *arg)
{
    channel->on_cut = on_cut;
    channel->arg = arg;
}

void channel_set_proxy(struct channel *channel, struct proxy *proxy)
{
    channel->proxy = proxy;
}

struct proxy *channel_proxy(const struct channel *channel)
{
    return channel ? channel->proxy : NULL;
}

void channel_ping_only_if(struct channel *channel, bool (*may)(const void *arg), const void *arg)
{
    channel->may_ping = may;
    channel->ping_arg = arg;
}

void channel_attach(struct channel *channel, struct wire *wire, json_object *hello,
                    struct waiter *waiter)
{
    static const struct conn_events events = {on_input, on_close};
    channel->conn = conn_open(channel->loop, wire, &events, channel);
    channel->greeter = waiter;
    channel->found_no_guest = false;
    channel->last_stream = 0;
    channel->unanswered = 0;
    channel->waste = 0;
    channel->attached_ms = clock_ms();
    set_timer(channel, true);

    js_set_int(hello, "version", CHANNEL_VERSION);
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

bool channel_is_hopeless(const struct channel *channel)
{
    return channel && channel->breaches >= MAX_BREACHES;
}

int64_t channel_rest_ms(const struct channel *channel)
{
    return channel && channel->quick_cuts > FREE_CUTS ? STEADY_MS : 0;
}

const char *channel_life(const struct channel *channel)
{
    return channel->life;
}

bool channel_found_no_guest(const struct channel *channel)
{
    return channel->found_no_guest;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    proxy_free(channel->proxy);
    conn_free(channel->conn);
    watch_free(channel->timer);
    free(channel);
}

bool call_open(struct call *call, struct channel *channel, json_object *request, struct bytes raw)
{
    if (channel->last_stream == TUNNEL_BIT - 1)
        channel_cut(channel, "its stream numbers ran out");
    if (!channel->up)
        return false;
    call->channel = channel;
    call->stream = ++channel->last_stream;
    call->credit = call->window = STREAM_WINDOW;
    LIST_INSERT_HEAD(&channel->calls, call, link);
    size_t before = conn_unsent(channel->conn);
    frame_write_message(conn_output(channel->conn), FRAME_OPEN, call->stream, request, raw);
    call->share = conn_unsent(channel->conn) - before + STREAM_WINDOW;
    channel->shares += call->share;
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
        close_call(call->channel, call);
}
