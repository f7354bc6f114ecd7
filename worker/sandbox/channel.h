/* The worker's end of the channel to one guest. It trusts nothing that the guest sends: a frame out
 * of turn, or beyond its credit, cuts the channel. Only channel_is_up may be called off the loop.
 */
#pragma once

#include <sys/queue.h>

#include "lib/event/loop.h"
#include "lib/net/frame.h"
#include "lib/net/wire.h"
#include "worker/sandbox/proxy.h"

struct channel;

struct call_events {
    void (*on_data)(void *arg, enum frame_type type, struct bytes data);
    void (*on_credit)(void *arg); /* may be NULL */

    /* The last event. `reply` is for the callee to release, and NULL if the channel was cut. */
    void (*on_end)(void *arg, json_object *reply, struct bytes raw);
};

/* One request and its streams. The caller owns it, and sets `events` and `arg`. */
struct call {
    const struct call_events *events;
    void *arg;

    struct channel *channel; /* NULL unless it is open */
    LIST_ENTRY(call) link;
    uint32_t stream;
    size_t credit; /* what it may send */
    size_t window; /* what the guest may send */
    size_t share;  /* of the channel's send buffer */
};

/* `on_cut` is told when a channel goes down with no call open. A quiet channel is pinged every
 * `quiet_ping_ms`. */
struct channel *channel_new(struct loop *loop, int64_t quiet_ping_ms, loop_fn *on_cut, void *arg);

void channel_hand_over(struct channel *channel, loop_fn *on_cut, void *arg);

/* Takes over `proxy`. Without one, a tunnel breaks the protocol. */
void channel_set_proxy(struct channel *channel, struct proxy *proxy);
struct proxy *channel_proxy(const struct channel *channel);

/* Pings are what keeps a guest alive. */
void channel_ping_only_if(struct channel *channel, bool (*may)(const void *arg), const void *arg);

/* Takes over `wire`, and wakes `waiter` when the handshake has succeeded or failed. It adds the
 * version to `hello`. */
void channel_attach(struct channel *channel, struct wire *wire, json_object *hello,
                    struct waiter *waiter);
bool channel_is_up(const struct channel *channel);
const char *channel_trouble(const struct channel *channel); /* why it last went down */

/* Before attaching again: whether the guest has broken the protocol too often, and how long to
 * wait, so that one that keeps hanging up costs little. Both take NULL. */
bool channel_is_hopeless(const struct channel *channel);
int64_t channel_rest_ms(const struct channel *channel);

/* Of the latest handshake: the guest's life, or that the relay found no guest. */
const char *channel_life(const struct channel *channel);
bool channel_found_no_guest(const struct channel *channel);

/* Ends every open call before it returns. */
void channel_cut(struct channel *channel, const char *why);
void channel_free(struct channel *channel);

/* False, with no event, if the channel is down. */
bool call_open(struct call *call, struct channel *channel, json_object *request, struct bytes raw);

/* Sends what credit allows, and returns how much that was. */
size_t call_send(struct call *call, struct bytes data);

/* These do nothing to a call that has ended. */
void call_send_end(struct call *call, json_object *totals);
void call_grant(struct call *call, size_t bytes);
void call_cancel(struct call *call);  /* a command is killed, and its reply follows */
void call_abandon(struct call *call); /* cancels it, and no event follows */
