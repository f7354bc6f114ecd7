/* Creates a sandbox from a template. */
#include <string.h>

#include "gateway/e2b/control/handlers.h"
#include "gateway/e2b/control/launch.h"
#include "gateway/e2b/control/request.h"
#include "gateway/e2b/control/sandbox.h"
#include "proto/job_types.h"

#define PORT_VARIABLE "${PORT}"

/* clang-format off */
#define NEW_NETWORK(F)                                                                             \
    F_EGRESS(F) F(BOOL, allowPublicTraffic) F(BOOL, exposeLocalhostPorts)                          \
    F(TEXT, maskRequestHost, .max = 255) F_HTTPS_PORTS(F, httpsPorts)
#define AUTO_RESUME(F) F(BOOL, enabled)
#define NEW_SANDBOX(F)                                                                             \
    F(TEXT, templateID, .flags = FIELD_REQUIRED, .max = 256) F_TIMEOUT(F) F_SIZE(F) F_RETENTION(F) \
    F(CONTENTS, metadata) F(ENV, envVars) F(BOOL, secure)                                          \
    F(BOOL, autoPause) F(BOOL, autoPauseMemory) F(OBJECT, autoResume, .fields = auto_resume_fields)\
    F(BOOL, allow_internet_access) F(OBJECT, network, .fields = new_network_fields)
/* clang-format on */
MESSAGE(new_network, NEW_NETWORK)
MESSAGE(auto_resume, AUTO_RESUME)
MESSAGE(new_sandbox, NEW_SANDBOX)

struct creation {
    struct launch *launch;
    json_object *choices;
    struct buf host;
};

static void free_creation(void *arg)
{
    struct creation *creation = arg;
    launch_free(creation->launch);
    json_object_put(creation->choices);
    buf_free(&creation->host);
    free(creation);
}

/* Returns whether the member had any content. */
static bool remove_member(json_object *object, const char *name)
{
    bool has_content = js_len(js_get(object, name)) > 0;
    if (js_get(object, name))
        js_remove(object, name);
    return has_content;
}

/* Removes the fields that have no equivalent, and says why if one asks for something. */
static const char *remove_unsupported(json_object *body)
{
    json_object *network = js_get(body, "network");
    if (remove_member(body, "mcp"))
        return "Failed to start MCP gateway: \"mcp\" is not supported";
    if (remove_member(body, "volumeMounts"))
        return "volumes are not supported";
    if (remove_member(body, "iam"))
        return "\"iam\" is not supported";
    if (js_get(network, "exposeLocalhostPorts") && !js_bool(network, "exposeLocalhostPorts"))
        return "turning \"exposeLocalhostPorts\" off is not supported: ports are reached on the "
               "sandbox's loopback";
    return NULL;
}

static bool check_metadata(const json_object *metadata, struct error *err)
{
    JS_EACH (each, metadata)
        if (e2b_is_own_label(each.key))
            return error_set(err, ERROR_INVALID_JOB, "the metadata key \"%s\" is reserved",
                             each.key);
    return true;
}

static json_object *choices_of(const json_object *body)
{
    struct new_sandbox wanted = new_sandbox_read(body);
    json_object *choices = json_object_new_object();
    e2b_job_set_ttl(choices, "ttl_sec", wanted.timeout);
    e2b_job_set_size(choices, body);
    if (wanted.metadata)
        js_set(choices, "labels", js_copy(wanted.metadata));
    js_set_str(js_object(choices, "labels"), LABEL_TEMPLATE,
               template_name_of(wanted.templateID).text);
    if (js_len(wanted.envVars))
        js_set(choices, "env", js_copy(wanted.envVars));
    if (wanted.autoPause)
        js_set_str(choices, "on_ttl", "pause");
    if (auto_resume_read(wanted.autoResume).enabled)
        js_set_bool(choices, "auto_resume", true);
    if (wanted.pausedRetentionSeconds)
        js_set_int(choices, "paused_retain_sec", wanted.pausedRetentionSeconds);
    return choices;
}

static void translate_host(struct buf *out, const char *mask)
{
    for (const char *at; (at = strstr(mask, PORT_VARIABLE)); mask = at + strlen(PORT_VARIABLE))
        buf_printf(out, "%.*s{port}", (int)(at - mask), mask);
    buf_printf(out, "%s", mask);
}

static void on_end(struct e2b_call *call, size_t number, int status, json_object *body)
{
    (void)number;
    e2b_reply(call, status, body);
}

void e2b_create(struct e2b_call *call)
{
    const char *unsupported = remove_unsupported(call->body);
    if (unsupported) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", unsupported);
        return;
    }
    if (!e2b_check_body(call, new_sandbox_fields()))
        return;
    struct new_sandbox wanted = new_sandbox_read(call->body);
    struct new_network network = new_network_read(wanted.network);
    struct launch_request request = {.template = wanted.templateID,
                                     .is_public = network.allowPublicTraffic ||
                                                  !js_get(wanted.network, "allowPublicTraffic"),
                                     .https_ports = network.httpsPorts,
                                     .on_end = on_end};
    struct error err;
    if (!check_metadata(wanted.metadata, &err) ||
        !egress_read(&request.egress, wanted.network, call->body, &err)) {
        e2b_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
        return;
    }
    struct creation *creation = mem_alloc(sizeof *creation);
    *creation = (struct creation){.choices = choices_of(call->body)};
    call->state = creation;
    call->free_state = free_creation;
    if (network.maskRequestHost)
        translate_host(&creation->host, network.maskRequestHost);
    request.choices = creation->choices;
    request.host = creation->host.len ? creation->host.data : NULL;
    creation->launch = launch_new(call, &request);
    launch_start(creation->launch);
}
