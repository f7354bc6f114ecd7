/* Replaces a sandbox's egress rules. */
#include "gateway/e2b/control/egress.h"
#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"
#include "gateway/e2b/control/template.h"

#define NETWORK_UPDATE(F) F_EGRESS(F) F(BOOL, allow_internet_access)
MESSAGE(network_update, NETWORK_UPDATE)

static void configure(struct e2b_call *call, json_object *bound)
{
    AUTO_JS json_object *job = e2b_job(call, "session", "configure");
    struct error err;
    if (egress_apply(call->state, bound, job, &err))
        e2b_send(call, STEAL(job), e2b_reply_done);
    else
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
}

static void on_profile(struct e2b_call *call, json_object *result)
{
    if (e2b_check(call, result))
        configure(call, js_get(js_get(result, "session_info"), "network"));
}

static void on_found(struct e2b_call *call, json_object *result)
{
    const json_object *info = e2b_found(call, result);
    if (!info)
        return;
    if (egress_needs_bound(call->state))
        e2b_send(call, template_profile_job(call, js_str_or(info, "profile", DEFAULT_PROFILE)),
                 on_profile);
    else
        configure(call, NULL);
}

void e2b_set_network(struct e2b_call *call)
{
    if (!e2b_check_body(call, network_update_fields()))
        return;
    call->state = mem_alloc(sizeof(struct egress));
    call->free_state = free;
    struct error err;
    if (egress_read(call->state, call->body, call->body, &err))
        e2b_find(call, on_found);
    else
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
}
