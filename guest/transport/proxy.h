/* The sandbox's HTTP proxy. The guest only listens on loopback and tunnels each connection to
 * the worker, which reads the request and decides. */
#pragma once

#include "guest/base/poller.h"

/* Sets the proxy variables in the environment, so call it before the first shim. Idempotent. */
void proxy_start(void);
unsigned proxy_port(void);         /* 0 without a proxy */
const char *proxy_host_name(void); /* the sandbox's own, which bypasses the proxy */
void proxy_on_frame(const struct frame *frame);
void proxy_on_disconnect(void);
void proxy_watch(struct poller *poller);
void proxy_serve(const struct poller *poller);
