/* Creates the session of a new sandbox, and exposes its ports. It starts no sandbox.
 *
 * The session's first choice is a lifetime, so that none is left behind if the gateway dies. One
 * that cannot be completed is closed. With an Idempotency-Key, the sandbox's id and the ids of the
 * jobs derive from that, so any number of gateways can do the same launch at once. */
#pragma once

#include "gateway/e2b/control/egress.h"
#include "gateway/e2b/control/template.h"

struct launch;

/* What it points to must last as long as the call. */
struct launch_request {
    const char *template; /* unless it is a fork */
    const char *fork_snapshot;
    const char *fork_profile;
    size_t number; /* among the launches of its call */

    json_object *choices; /* fields of a `configure` job, with ttl_sec and labels */
    struct egress egress;
    bool is_public;           /* if the profile allows it */
    const char *host;         /* or NULL */
    json_object *https_ports; /* or NULL */

    /* `status` is 201, with the sandbox as `body`, or else both are an error's. */
    void (*on_end)(struct e2b_call *call, size_t number, int status, json_object *body);
};

struct launch *launch_new(struct e2b_call *call, const struct launch_request *request);
void launch_free(struct launch *launch); /* with its call; accepts NULL */

/* False if the call has been refused, or on_end has been called. */
bool launch_start(struct launch *launch);
