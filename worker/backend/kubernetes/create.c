/* Creates a pod, and watches it until its guest runs. */
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"

#define REJECTION_TIMEOUT_MS 5000
#define REJECTION_PAUSE_MS 500
#define WATCH_SEC 20
#define TRIAL_WATCH_SEC 1
#define WATCH_PAUSE_MS 200
#define EVENTS_MS 3000

struct progress {
    bool tries_userns; /* the pod may be waiting for a user namespace that it cannot get */
    enum pod_state state;
    struct exit_info exit_info;
};

static bool mentions(const struct rest_call *call, const char *text)
{
    return strstr(js_str_or(call->reply, "message", ""), text);
}

/* A new namespace lacks its service account for a moment, and a 409 is a race for a quota. */
bool rejection_is_transient(const struct rest_call *call)
{
    return call->status == 409 ||
           (call->status == 403 &&
            (mentions(call, "exceeded quota") || mentions(call, "status unknown for quota") ||
             mentions(call, "serviceaccount \"default\" not found")));
}

bool rejection_explain(const struct rest_call *call, struct error *err)
{
    const char *hint = NULL;
    if (mentions(call, "quota"))
        hint = "raise the namespace's quota, or fit the profile's cpus, memory_mb and warm to it";
    else if (mentions(call, "RuntimeClass"))
        hint = "create that RuntimeClass, or change the profile's runtime";
    else if (mentions(call, "PodSecurity \"restricted") && mentions(call, "runAsUser=0"))
        hint = "root needs a namespace whose Pod Security level is baseline";
    else if (call->status == 400 || call->status == 422 || mentions(call, "PodSecurity"))
        hint = "correct the profile or its pod_template";
    if (hint)
        error_set(err, err->code, "%s: %s", err->message, hint);
    return error_prefix(err, "creating a pod");
}

static bool post_pod(struct cluster *cluster, json_object *pod, const struct deadline *deadline,
                     struct error *err)
{
    int64_t until_ms = MIN(clock_ms() + REJECTION_TIMEOUT_MS, deadline->at_ms);
    AUTO_REST_CALL struct rest_call call = {"POST", pod, .deadline = deadline};
    while (!rest_call(&cluster->rest, &call, err, "%s/pods", cluster->path)) {
        if (!rejection_is_transient(&call))
            return rejection_explain(&call, err);
        /* Names are unique, so an existing pod comes from an attempt whose response was lost. It
         * may be the very pod that fills the quota. */
        struct error ignored;
        AUTO_REST_CALL struct rest_call get = {.deadline = deadline};
        if (rest_call(&cluster->rest, &get, &ignored, "%s/pods/%s", cluster->path,
                      deadline->spec->name))
            return true;
        if (clock_ms() + 2 * REJECTION_PAUSE_MS > until_ms)
            return rejection_explain(&call, err);
        if (!deadline_sleep(deadline, REJECTION_PAUSE_MS, err))
            return false;
    }
    return true;
}

static void update_progress(struct progress *progress, json_object *pod)
{
    progress->exit_info = (struct exit_info){0};
    progress->state = pod_get_state(pod, &progress->exit_info);
}

static bool on_change(void *arg, json_object *event)
{
    struct progress *progress = arg;
    if (!text_equal(js_str(event, "type"), "MODIFIED")) /* the caller then gets the pod again */
        return false;
    update_progress(progress, js_get(event, "object"));
    return progress->state == POD_STARTING;
}

static bool watch(struct cluster *cluster, const struct deadline *deadline,
                  struct progress *progress, struct error *err)
{
    const char *name = deadline->spec->name;
    AUTO_REST_CALL struct rest_call get = {.deadline = deadline};
    if (!rest_call(&cluster->rest, &get, err, "%s/pods/%s", cluster->path, name))
        return get.status == 404 ? error_set(err, ERROR_SYSTEM, "its pod was deleted") : false;
    update_progress(progress, get.reply);
    if (progress->state != POD_STARTING)
        return true;
    AUTO_BUF struct buf version = {0};
    url_escape(&version, js_str_or(js_get(get.reply, "metadata"), "resourceVersion", ""), "");
    AUTO_REST_CALL struct rest_call changes = {
        .deadline = deadline, .on_line = on_change, .arg = progress};
    return rest_call(&cluster->rest, &changes, err,
                     "%s/pods?watch=1&timeoutSeconds=%d&fieldSelector=metadata.name%%3D%s"
                     "&resourceVersion=%s",
                     cluster->path, progress->tries_userns ? TRIAL_WATCH_SEC : WATCH_SEC, name,
                     buf_text(&version)) ||
           changes.status == 410;
}

/* The message of the pod's latest warning event, or NULL. It belongs to `call`. `selector` is
 * empty, or a comma and another field. */
static const char *find_warning(struct cluster *cluster, const char *name, const char *selector,
                                struct rest_call *call)
{
    struct error ignored;
    const struct deadline deadline = {clock_ms() + EVENTS_MS};
    call->deadline = &deadline;
    rest_call(&cluster->rest, call, &ignored,
              "%s/events?fieldSelector=type%%3DWarning,involvedObject.name%%3D%s%s", cluster->path,
              name, selector);
    call->deadline = NULL;
    json_object *events = js_get(call->reply, "items");
    return js_len(events) ? js_str_or(js_at(events, js_len(events) - 1), "message", "") : NULL;
}

/* Volume mount failures and runtime failures appear only in events, not in the pod's status. */
static void describe_warning_event(struct cluster *cluster, const char *name,
                                   struct exit_info *exit_info)
{
    AUTO_REST_CALL struct rest_call call = {0};
    const char *message = find_warning(cluster, name, "", &call);
    exit_info_set_why(exit_info, "%s",
                      message ? message : "if its image is large, raise start_sec");
}

/* Other events may quote a registry that a session has chosen. */
static bool is_refused_userns(struct cluster *cluster, const char *name)
{
    AUTO_REST_CALL struct rest_call call = {0};
    const char *message = find_warning(cluster, name, ",reason%3DFailedCreatePodSandBox", &call);
    return message && host_users_note_event(cluster, message);
}

enum start_outcome { START_DONE, START_FAILED, START_LACKS_USERNS };

static enum start_outcome await_start(struct cluster *cluster, const struct deadline *deadline,
                                      bool tries_userns, struct error *err)
{
    const char *name = deadline->spec->name;
    struct progress progress = {.tries_userns = tries_userns, .state = POD_STARTING};
    while (watch(cluster, deadline, &progress, err)) {
        if (progress.state == POD_RUNNING)
            return START_DONE;
        if (progress.state != POD_STARTING) {
            error_set(err, ERROR_SYSTEM, "%s", progress.exit_info.why);
            return START_FAILED;
        }
        if (tries_userns && is_refused_userns(cluster, name))
            return START_LACKS_USERNS;
        if (!deadline_sleep(deadline, WATCH_PAUSE_MS, err))
            break;
    }
    if (clock_ms() < deadline->at_ms)
        return START_FAILED;
    if (!*progress.exit_info.why)
        describe_warning_event(cluster, name, &progress.exit_info);
    error_set(err, ERROR_SYSTEM, "its pod did not start within start_sec: %s",
              progress.exit_info.why);
    return START_FAILED;
}

static enum start_outcome start_pod(struct cluster *cluster, const struct deadline *deadline,
                                    struct error *err)
{
    AUTO_JS json_object *pod = pod_manifest(&cluster->instance, deadline->spec, err);
    bool tries_userns = pod && host_users_request(cluster, pod);
    if (!pod || !post_pod(cluster, pod, deadline, err))
        return START_FAILED;
    enum start_outcome outcome = await_start(cluster, deadline, tries_userns, err);
    if (outcome == START_DONE && tries_userns)
        cluster->user_namespaces = USERNS_AVAILABLE;
    return outcome;
}

bool cluster_start_pod(struct cluster *cluster, const struct deadline *deadline, struct error *err)
{
    enum start_outcome outcome = start_pod(cluster, deadline, err);
    if (outcome == START_LACKS_USERNS &&
        cluster_destroy(&cluster->instance, deadline->spec->name, err))
        outcome = start_pod(cluster, deadline, err);
    return outcome == START_DONE;
}

bool cluster_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                    struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct deadline deadline = deadline_for_start(instance, spec);
    return spec->pin ? cluster_start_pinned(cluster, &deadline, err)
                     : cluster_start_pod(cluster, &deadline, err);
}
