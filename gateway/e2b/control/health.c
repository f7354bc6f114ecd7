/* Whether a sandbox is running. One that starts with its next job is. */
#include "gateway/e2b/base/routes.h"
#include "gateway/e2b/control/sandbox.h"

static void on_found(struct e2b_call *call, json_object *result)
{
    if (e2b_found_running(call, result))
        e2b_reply(call, HTTP_NO_CONTENT, NULL);
}

static void get_health(struct e2b_call *call)
{
    e2b_send(call, e2b_job(call, "session", "status"), on_found);
}

const struct e2b_route e2b_health_routes[] = {
    {"GET", "/health", get_health, GUARD_TOKEN},
    {0},
};
