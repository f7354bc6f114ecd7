#include "gateway/e2b/control/sandbox.h"

#include <math.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

#define ENVD_VERSION "0.6.4" /* the SDKs choose their features by it */
#define NEVER "9999-01-01T00:00:00Z"

static int64_t time_of(const json_object *object, const char *key)
{
    int64_t ms;
    return timestamp_parse(js_str_or(object, key, ""), &ms) ? ms : 0;
}

enum e2b_state e2b_state_of(const json_object *info)
{
    int64_t ends_ms = time_of(info, "ends_at");
    if (js_bool(info, "paused"))
        return E2B_PAUSED;
    if (!ends_ms || ends_ms > clock_wall_ms())
        return E2B_RUNNING;
    return text_equal(js_str(info, "on_ttl"), "pause") ? E2B_PAUSED : E2B_GONE;
}

bool e2b_key_has_profile(const struct api_key *key, const char *profile)
{
    return !key->profiles || (profile && js_contains(key->profiles, profile));
}

void e2b_find(struct e2b_call *call, e2b_result_fn *fn)
{
    if (e2b_call_set_sandbox(call, call->argument))
        e2b_send(call, e2b_job(call, "session", "status"), fn);
}

json_object *e2b_found(struct e2b_call *call, const json_object *result)
{
    if (!e2b_check(call, result))
        return NULL;
    json_object *info = js_get(result, "session_info");
    if (e2b_state_of(info) != E2B_GONE &&
        e2b_key_has_profile(&call->http->key, js_str(info, "profile")))
        return info;
    e2b_refuse_gone(call, false);
    return NULL;
}

json_object *e2b_found_running(struct e2b_call *call, const json_object *result)
{
    json_object *info = e2b_found(call, result);
    if (!info || e2b_state_of(info) == E2B_RUNNING)
        return info;
    e2b_refuse_gone(call, true);
    return NULL;
}

void e2b_reply_done(struct e2b_call *call, json_object *result)
{
    if (e2b_check(call, result))
        e2b_reply(call, HTTP_NO_CONTENT, NULL);
}

json_object *e2b_exposure_in(const json_object *result)
{
    json_object *first = js_at(js_get(result, "ports"), 0); /* they are sorted */
    return text_equal(js_str(first, "port"), "*") ? first : NULL;
}

bool e2b_is_own_label(const char *name)
{
    return text_in(name, (const char *[]){LABEL_TEMPLATE, LABEL_STARTED, LABEL_REQUEST, NULL});
}

const char *e2b_template_of(const json_object *info)
{
    return js_str_or(js_get(info, "labels"), LABEL_TEMPLATE, js_str_or(info, "profile", ""));
}

int64_t e2b_started_ms(const json_object *info)
{
    return time_of(js_get(info, "labels"), LABEL_STARTED);
}

json_object *e2b_metadata_of(const json_object *info)
{
    json_object *metadata = json_object_new_object();
    JS_EACH (label, js_get(info, "labels"))
        if (!e2b_is_own_label(label.key))
            js_set(metadata, label.key, js_copy(label.value));
    return metadata;
}

static json_object *describe_briefly(const char *id, const json_object *info)
{
    json_object *out = json_object_new_object();
    js_set_str(out, "sandboxID", id);
    js_set_str(out, "templateID", e2b_template_of(info));
    js_set_str(out, "alias", e2b_template_of(info));
    js_set_str(out, "clientID", "boxfleet");
    js_set_str(out, "envdVersion", ENVD_VERSION);
    js_set_int(out, "cpuCount", (int64_t)ceil(js_number(info, "cpus", 0)));
    js_set_int(out, "memoryMB", (int64_t)js_number(info, "memory_mb", 0));
    return out;
}

json_object *e2b_describe(const char *id, const json_object *info)
{
    json_object *out = describe_briefly(id, info);
    char started_at[TIMESTAMP_SIZE];
    timestamp_format(started_at, e2b_started_ms(info));
    const char *other_end =
        js_bool(info, "paused") ? js_str_or(info, "checkpoint_at", started_at) : NEVER;
    js_set_str(out, "startedAt", started_at);
    js_set_str(out, "endAt", js_str_or(info, "ends_at", other_end));
    js_set_str(out, "state", e2b_state_of(info) == E2B_PAUSED ? "paused" : "running");
    js_set_int(out, "diskSizeMB", (int64_t)js_number(info, "workspace_mb", 0));
    js_set(out, "metadata", e2b_metadata_of(info));
    js_set(out, "pausedRetentionSeconds", js_copy(js_get(info, "paused_retain_sec")));
    js_set_str(out, "expiresAt", js_str(info, "retained_until"));
    return out;
}

json_object *e2b_describe_access(const struct e2b_call *call, const char *id,
                                 const json_object *info, const json_object *exposure)
{
    json_object *out = describe_briefly(id, info);
    js_set_str(out, "envdAccessToken", e2b_token_of(&call->http->key, id).text);
    js_set_str(out, "trafficAccessToken", js_str(exposure, "token"));
    js_set_str(out, "domain", call->gateway->preview.authority);
    return out;
}
