#include "gateway/e2b/base/routes.h"

#include "gateway/e2b/control/handlers.h"

static void refuse_builds(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED,
               "template builds, tags and lists are not supported: a template is a profile of the "
               "fleet, or a snapshot of a sandbox");
}

static void refuse_volumes(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED, "volumes are not supported");
}

static void refuse_secrets(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED, "secrets are not supported");
}

static void refuse_logs(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED, "sandbox logs and events are not supported");
}

static void refuse_route(struct e2b_call *call)
{
    e2b_refuse(call, HTTP_NOT_IMPLEMENTED, "this route of E2B's API is not supported");
}

/* The first match counts, and each takes an API key. */
const struct e2b_route e2b_control_routes[] = {
    {"POST", "/sandboxes", e2b_create},
    {"POST", "/v2/sandboxes", e2b_create},
    {"GET", "/v2/sandboxes", e2b_list},
    {"POST", "/sandboxes/*/connect", e2b_connect},
    {"POST", "/v2/sandboxes/*/connect", e2b_connect},
    {"POST", "/sandboxes/*/fork", e2b_fork},
    {"POST", "/sandboxes/*/pause", e2b_pause},
    {"POST", "/sandboxes/*/timeout", e2b_set_timeout},
    {"PUT", "/sandboxes/*/paused-retention", e2b_set_retention},
    {"PUT", "/sandboxes/*/network", e2b_set_network},
    {"GET", "/sandboxes/*/metrics", e2b_get_metrics},
    {"POST", "/sandboxes/*/snapshots", e2b_create_snapshot},
    {"GET", "/sandboxes/*/logs", refuse_logs},
    {"GET", "/v2/sandboxes/*/logs", refuse_logs},
    {"*", "/events/*", refuse_logs},
    {"GET", "/sandboxes/metrics", refuse_route},
    {"GET", "/sandboxes/*", e2b_get},
    {"DELETE", "/sandboxes/*", e2b_kill},
    {"*", "/sandboxes", refuse_route},
    {"*", "/sandboxes/*", refuse_route},
    {"*", "/v2/sandboxes/*", refuse_route},

    {"GET", "/snapshots", e2b_list_snapshots},
    {"GET", "/templates/aliases/*", e2b_find_template},
    {"*", "/templates/tags", refuse_builds},
    {"DELETE", "/templates/*", e2b_delete_snapshot},
    {"*", "/templates", refuse_builds},
    {"*", "/templates/*", refuse_builds},
    {"*", "/v2/templates", refuse_builds},
    {"*", "/v2/templates/*", refuse_builds},
    {"*", "/v3/templates", refuse_builds},

    {"*", "/volumes", refuse_volumes},
    {"*", "/volumes/*", refuse_volumes},
    {"*", "/volumecontent/*", refuse_volumes},
    {"*", "/secrets", refuse_secrets},
    {"*", "/secrets/*", refuse_secrets},
    {0},
};
