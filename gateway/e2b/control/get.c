/* Describes one sandbox. That needs no worker, and does not count as its use. */
#include <string.h>

#include "gateway/e2b/control/egress.h"
#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/sandbox.h"
#include "gateway/ports/directory.h"
#include "lib/util/text.h"

#define PORT_VARIABLE "{port}"

static void free_json(void *arg)
{
    json_object_put(arg);
}

static void describe_ingress(const struct exposure *exposure, json_object *network)
{
    js_set_bool(network, "allowPublicTraffic", exposure->public);
    if (js_len(exposure->https_ports))
        js_set(network, "httpsPorts", exposure_https_ports(exposure));
    const char *host = exposure->host;
    if (!host)
        return;
    AUTO_BUF struct buf mask = {0};
    for (const char *at; (at = strstr(host, PORT_VARIABLE)); host = at + strlen(PORT_VARIABLE))
        buf_printf(&mask, "%.*s${PORT}", (int)(at - host), host);
    js_setf(network, "maskRequestHost", "%s%s", buf_text(&mask), host);
}

static void on_exposure(void *arg, enum directory_answer answer,
                        const struct directory_entry *entry)
{
    (void)answer;
    struct e2b_call *call = arg;
    AUTO_JS json_object *detail = json_object_get(call->state);
    if (entry && text_equal(entry->tenant, call->http->key.tenant))
        describe_ingress(&entry->exposure, js_get(detail, "network"));
    e2b_reply(call, HTTP_OK, detail);
}

static json_object *describe_in_detail(const struct e2b_call *call, const json_object *info)
{
    json_object *detail = e2b_describe(call->sandbox_id, info);
    js_set_str(detail, "envdAccessToken", e2b_token_of(&call->http->key, call->sandbox_id).text);
    js_set_str(detail, "domain", call->gateway->preview.authority);
    js_set_bool(detail, "allowInternetAccess", !text_equal(js_str(info, "network"), "none"));
    egress_describe(js_get(info, "network"), js_object(detail, "network"));
    json_object *lifecycle = js_object(detail, "lifecycle");
    js_set_str(lifecycle, "onTimeout",
               text_equal(js_str(info, "on_ttl"), "pause") ? "pause" : "kill");
    js_set_bool(lifecycle, "autoResume", js_bool(info, "auto_resume"));
    if (js_bool(info, "paused"))
        js_set_str(detail, "pauseMode", "filesystem");
    return detail;
}

static void on_found(struct e2b_call *call, json_object *result)
{
    static const struct httpd_events no_events; /* a lookup cannot be abandoned */
    const json_object *info = e2b_found(call, result);
    if (!info)
        return;
    call->state = describe_in_detail(call, info);
    call->free_state = free_json;
    httpd_set_events(call->request, &no_events, NULL);
    if (!directory_fetch(call->gateway->directory, call->sandbox_id, on_exposure, call))
        on_exposure(call, DIRECTORY_UNAVAILABLE, NULL);
}

void e2b_get(struct e2b_call *call)
{
    e2b_find(call, on_found);
}
