#include "gateway/e2b/base/routes.h"

#include "gateway/e2b/base/jobs.h"
#include "lib/util/token.h"

static void on_exposed(struct e2b_call *call, json_object *result)
{
    if (!e2b_check(call, result))
        return;
    AUTO_JS json_object *reply = json_object_new_object();
    js_set_str(reply, "templateID", js_str_or(call->body, "templateID", "base"));
    js_set_str(reply, "sandboxID", call->sandbox_id);
    js_set_str(reply, "clientID", "boxfleet");
    js_set_str(reply, "envdVersion", "0.6.4");
    js_set_str(reply, "envdAccessToken", e2b_token_of(&call->http->key, call->sandbox_id).text);
    js_set_str(reply, "trafficAccessToken", js_str(result, "token"));
    js_set_str(reply, "domain", call->gateway->preview.authority);
    e2b_reply(call, HTTP_CREATED, reply);
}

static void on_configured(struct e2b_call *call, json_object *result)
{
    e2b_check(call, result);
}

static void create(struct e2b_call *call)
{
    char seed[MAC_DIGITS + 1];
    token_make(seed, sizeof seed);
    e2b_call_set_sandbox(call, exposure_id_of(call->http->key.tenant, seed).text);
    json_object *job = e2b_job(call, "session", "configure");
    js_remove(job, "must_exist");
    js_set_str(job, "profile", "e2b");
    js_set_int(job, "ttl_sec", js_int(call->body, "timeout", 300));
    if (js_get(call->body, "envVars"))
        js_set(job, "env", js_copy(js_get(call->body, "envVars")));
    if (!e2b_send(call, job, on_configured))
        return;
    job = e2b_job(call, "port", "expose");
    js_remove(job, "must_exist");
    js_set_str(job, "port", "*");
    js_set_str(job, "seed", seed);
    js_set_str(job, "key_id", call->http->key.id);
    js_set_bool(job, "public", true);
    e2b_send(call, job, on_exposed);
}

static void on_closed(struct e2b_call *call, json_object *result)
{
    if (e2b_check(call, result))
        e2b_reply(call, HTTP_NO_CONTENT, NULL);
}

static void on_cancelled(struct e2b_call *call, json_object *result)
{
    (void)result;
    e2b_send(call, e2b_job(call, "session", "close"), on_closed);
}

static void kill_sandbox(struct e2b_call *call)
{
    if (!e2b_call_set_sandbox(call, call->argument))
        return;
    json_object *job = e2b_job(call, "cancel", NULL);
    js_set_bool(job, "all", true);
    e2b_send(call, job, on_cancelled);
}

const struct e2b_route e2b_control_routes[] = {
    {"POST", "/sandboxes", create},
    {"POST", "/v2/sandboxes", create},
    {"DELETE", "/sandboxes/*", kill_sandbox},
    {0},
};
