/* The worker's side of one sandbox's HTTP proxy. For each tunnel that the guest opens, it reads the
 * request, checks the host, resolves it, and connects to an address that it has checked too. All of
 * it is for the loop. */
#pragma once

#include "lib/event/pool.h"
#include "lib/net/conn.h"
#include "lib/net/frame.h"

/* What a worker's proxies share. */
struct dialer {
    struct loop *loop;
    struct pool *pool;
    size_t busy; /* the loop must run on until this is 0 */
};

#define DIALS_EACH 4 /* the threads that one proxy may have at once */

/* The most that a proxy can have written to its channel and not yet sent, if the guest is honest.
 */
#define MAX_PROXY_UNSENT (4 * TUNNEL_WINDOW * MAX_TUNNELS)

struct proxy;

/* `rules` are as in lib/net/hosts.h, and outlast it. */
struct proxy *proxy_new(struct dialer *dialer, const char *rules);

/* `conn` is the channel's, until proxy_on_cut. False if the frame breaks the protocol. */
bool proxy_on_frame(struct proxy *proxy, struct conn *conn, const struct frame *frame);

/* These three take NULL. The second gives an array of the first few refusals since it was last
 * called, as sentences, for the caller to release; or NULL. */
void proxy_on_cut(struct proxy *proxy);
json_object *proxy_take_refusals(struct proxy *proxy);
void proxy_free(struct proxy *proxy);
