/* The gateway's side of the handshake for a tunnel (proto/port.h). One attempt, on the loop. */
#pragma once

#include "gateway/ports/directory.h"
#include "lib/net/transport.h"

struct dial;

#define DIAL_NOT_HTTPS "not_https"

/* `status` is one of TUNNEL_*, or DIAL_NOT_HTTPS. It is TUNNEL_DETACHED if the worker did not
 * answer, and TUNNEL_UNKNOWN if it gave no proof. After TUNNEL_OPEN the callee takes the contents
 * of `tunnel`. The dial is freed. */
typedef void dial_fn(void *arg, const char *status, struct transport *tunnel);

/* The entry must have an address. With `tls`, it also does a handshake with the port's server. */
struct dial *dial_start(struct loop *loop, const struct directory_entry *entry,
                        struct tunnel_request request, struct ssl_ctx_st *tls, dial_fn *fn,
                        void *arg);
void dial_cancel(struct dial *dial); /* takes NULL */
