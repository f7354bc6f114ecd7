/* Creates a pod, and watches it until its guest runs. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"

#define REFUSAL_TIMEOUT_MS 5000
#define REFUSAL_PAUSE_MS 500
#define WATCH_SEC 20
#define WATCH_PAUSE_MS 200
#define EVENTS_MS 3000

struct progress {
    enum pod_state state;
    struct exit_info exit_info;
};

static bool mentions(const struct rest_call *call, const char *text)
{
    return strstr(js_str_or(call->reply, "message", ""), text);
}

/* A new namespace lacks its service account for a moment, and a 409 is a race for a quota. */
bool refusal_may_pass(const struct rest_call *call)
{
    return call->status == 409 ||
           (call->status == 403 &&
            (mentions(call, "exceeded quota") || mentions(call, "status unknown for quota") ||
             mentions(call, "serviceaccount \"default\" not found")));
}

bool refusal_explain(const struct rest_call *call, struct error *err)
{
    const char *cure = NULL;
    if (mentions(call, "quota"))
        cure = "raise the namespace's quota, or fit the profile's cpus, memory_mb and warm to it";
    else if (mentions(call, "RuntimeClass"))
        cure = "create that RuntimeClass, or change the profile's runtime";
    else if (call->status == 400 || call->status == 422 || mentions(call, "PodSecurity"))
        cure = "correct the profile or its pod_template";
    if (cure)
        error_set(err, err->code, "%s: %s", err->message, cure);
    return error_prefix(err, "creating a pod");
}

static bool post(struct cluster *cluster, json_object *pod, const struct patience *patience,
                 struct error *err)
{
    int64_t until_ms = MIN(clock_ms() + REFUSAL_TIMEOUT_MS, patience->deadline_ms);
    AUTO_REST_CALL struct rest_call call = {"POST", pod, .patience = patience};
    while (!rest_call(&cluster->rest, &call, err, "%s/pods", cluster->path)) {
        if (!refusal_may_pass(&call))
            return refusal_explain(&call, err);
        /* Names are unique, so an existing pod comes from an attempt whose response was lost. It
         * may be the very pod that fills the quota. */
        struct error unused;
        AUTO_REST_CALL struct rest_call look = {.patience = patience};
        if (rest_call(&cluster->rest, &look, &unused, "%s/pods/%s", cluster->path,
                      patience->order->name))
            return true;
        if (clock_ms() + 2 * REFUSAL_PAUSE_MS > until_ms)
            return refusal_explain(&call, err);
        if (!patience_sleep(patience, REFUSAL_PAUSE_MS, err))
            return false;
    }
    return true;
}

static void note(struct progress *progress, json_object *pod)
{
    progress->exit_info = (struct exit_info){0};
    progress->state = pod_judge(pod, &progress->exit_info);
}

static bool on_change(void *arg, json_object *event)
{
    struct progress *progress = arg;
    if (!text_equal(js_str(event, "type"), "MODIFIED")) /* the caller then gets the pod again */
        return false;
    note(progress, js_get(event, "object"));
    return progress->state == POD_STARTING;
}

static bool watch(struct cluster *cluster, const struct patience *patience,
                  struct progress *progress, struct error *err)
{
    const char *name = patience->order->name;
    AUTO_REST_CALL struct rest_call look = {.patience = patience};
    if (!rest_call(&cluster->rest, &look, err, "%s/pods/%s", cluster->path, name))
        return look.status == 404 && error_set(err, ERROR_SYSTEM, "its pod was deleted");
    note(progress, look.reply);
    if (progress->state != POD_STARTING)
        return true;
    AUTO_BUF struct buf version = {0};
    url_escape(&version, js_str_or(js_get(look.reply, "metadata"), "resourceVersion", ""), "");
    AUTO_REST_CALL struct rest_call changes = {
        .patience = patience, .on_line = on_change, .arg = progress};
    return rest_call(&cluster->rest, &changes, err,
                     "%s/pods?watch=1&timeoutSeconds=%d&fieldSelector=metadata.name%%3D%s"
                     "&resourceVersion=%s",
                     cluster->path, WATCH_SEC, name, buf_text(&version)) ||
           changes.status == 410;
}

/* Volume mount failures and runtime failures appear only in events, not in the pod's status. */
static void say_warning(struct cluster *cluster, const char *name, struct exit_info *exit_info)
{
    struct error unused;
    AUTO_REST_CALL struct rest_call call = {.patience = &(struct patience){clock_ms() + EVENTS_MS}};
    rest_call(&cluster->rest, &call, &unused,
              "%s/events?fieldSelector=type%%3DWarning,involvedObject.name%%3D%s", cluster->path,
              name);
    json_object *events = js_get(call.reply, "items");
    if (js_len(events))
        finding_say(exit_info, "%s", js_str_or(js_at(events, js_len(events) - 1), "message", ""));
    else
        finding_say(exit_info, "if its image is large, raise start_sec");
}

bool cluster_create(struct backend_instance *instance, const struct sandbox_order *order,
                    struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct patience patience = patience_for_start(instance, order);
    AUTO_JS json_object *pod = pod_describe(instance, order, err);
    if (!pod || !post(cluster, pod, &patience, err))
        return false;

    struct progress progress = {POD_STARTING};
    while (watch(cluster, &patience, &progress, err)) {
        if (progress.state != POD_STARTING)
            return progress.state == POD_RUNNING ||
                   error_set(err, ERROR_SYSTEM, "%s", progress.exit_info.why);
        if (!patience_sleep(&patience, WATCH_PAUSE_MS, err))
            break;
    }
    if (clock_ms() < patience.deadline_ms)
        return false;
    if (!*progress.exit_info.why)
        say_warning(cluster, order->name, &progress.exit_info);
    return error_set(err, ERROR_SYSTEM, "its pod did not start within start_sec: %s",
                     progress.exit_info.why);
}
