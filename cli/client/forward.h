/* Forwards local TCP connections to an exposed port, each as an upgraded request to a gateway. */
#pragma once

#include "lib/util/error.h"

struct forward_target {
    const char *origin;
    const char *token;
};

/* Serves the connections of `listener` until SIGINT or SIGTERM. A connection that cannot be
 * forwarded is closed, and the cause logged. */
bool forward_run(int listener, const struct forward_target *target, struct error *err);
