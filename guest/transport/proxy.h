/* The sandbox's HTTP proxy. The guest only listens on its loopback and carries each connection to
 * the worker, which reads the request and decides. */
#pragma once

#include "guest/base/poller.h"

/* Names it in the environment, so it must come before the first shim. It may be called again. */
void proxy_start(void);
void proxy_on_frame(const struct frame *frame);
void proxy_on_disconnect(void);
void proxy_watch(struct poller *poller);
void proxy_serve(const struct poller *poller);
