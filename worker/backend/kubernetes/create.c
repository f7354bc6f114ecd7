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
#define MAX_PODS 5

struct progress {
    bool tries_userns; /* the pod may be waiting for a user namespace that it cannot get */
    enum pull_wait pull_wait;
    enum pod_state state;
    struct exit_info exit_info;
    struct exit_info failed_pull; /* the latest that has its cause */
};

enum start_outcome {
    START_DONE,
    START_FAILED,
    START_AGAIN, /* another pod may do better */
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
    if (mentions(call, "ephemeral-storage") || mentions(call, "ephemeral storage"))
        hint = "fit the profile's workspace_mb to the cluster: /workspace and /tmp have that much "
               "each";
    else if (mentions(call, "quota"))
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

/* Sets *accepted to the pod as the server has it, for the caller to release. */
static bool post_pod(struct cluster *cluster, json_object *pod, const struct deadline *deadline,
                     json_object **accepted, struct error *err)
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
                      deadline->spec->name)) {
            *accepted = STEAL(get.reply);
            return true;
        }
        if (clock_ms() + 2 * REJECTION_PAUSE_MS > until_ms)
            return rejection_explain(&call, err);
        if (!deadline_sleep(deadline, REJECTION_PAUSE_MS, err))
            return false;
    }
    *accepted = STEAL(call.reply);
    return true;
}

static void update_progress(struct progress *progress, json_object *pod)
{
    progress->exit_info = (struct exit_info){0};
    progress->state = pod_get_state(pod, &progress->exit_info);
    if (progress->state != POD_RETRYING_PULL || progress->pull_wait != PULL_WAITS)
        return;
    progress->state = POD_STARTING;
    /* Before Kubernetes 1.32, the message of a backoff lacks the cause. */
    if (!*progress->failed_pull.why || !strstr(progress->exit_info.why, "(ImagePullBackOff: "))
        progress->failed_pull = progress->exit_info;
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
    if (!rest_call(&cluster->rest, &get, err, "%s/pods/%s", cluster->path, name)) {
        if (get.status != 404)
            return false;
        progress->state = POD_EVICTED;
        exit_info_set_why(&progress->exit_info, "its pod was deleted");
        return true;
    }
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

static enum start_outcome await_start(struct cluster *cluster, const struct deadline *deadline,
                                      struct progress *progress, struct error *err)
{
    const char *name = deadline->spec->name;
    while (watch(cluster, deadline, progress, err)) {
        if (progress->state == POD_RUNNING)
            return START_DONE;
        if (progress->state != POD_STARTING) {
            error_set(err, ERROR_SYSTEM, "%s", progress->exit_info.why);
            return progress->state == POD_EVICTED ? START_AGAIN : START_FAILED;
        }
        if (progress->tries_userns && is_refused_userns(cluster, name)) {
            error_set(err, ERROR_SYSTEM, "its node has no user namespaces");
            return START_AGAIN;
        }
        if (!deadline_sleep(deadline, WATCH_PAUSE_MS, err))
            break;
    }
    if (clock_ms() < deadline->at_ms)
        return START_FAILED;
    if (*progress->failed_pull.why)
        progress->exit_info = progress->failed_pull;
    if (!*progress->exit_info.why)
        describe_warning_event(cluster, name, &progress->exit_info);
    error_set(err, ERROR_SYSTEM, "its pod did not start within start_sec: %s",
              progress->exit_info.why);
    return START_FAILED;
}

/* The uid is read each time, as Kubernetes deletes a pod whose owner has another. */
json_object *cluster_pod(struct cluster *cluster, const struct deadline *deadline,
                         bool *tries_userns, struct error *err)
{
    AUTO_FREE char *uid = cluster_read_uid(cluster, deadline, err);
    json_object *pod = uid ? pod_manifest(&cluster->instance, deadline->spec, err) : NULL;
    if (!pod)
        return NULL;
    eviction_prepare_pod(cluster, pod, uid, !deadline->spec->tenant);
    storage_limit_apply(cluster, pod);
    *tries_userns = host_users_request(cluster, pod);
    return pod;
}

static enum start_outcome start_pod(struct cluster *cluster, const struct deadline *deadline,
                                    enum pull_wait wait, struct error *err)
{
    struct progress progress = {.pull_wait = wait, .state = POD_STARTING};
    AUTO_JS json_object *pod = cluster_pod(cluster, deadline, &progress.tries_userns, err);
    AUTO_JS json_object *accepted = NULL;
    if (!pod || !post_pod(cluster, pod, deadline, &accepted, err))
        return START_FAILED;
    if (storage_limit_note_reply(cluster, pod, accepted)) {
        error_set(err, ERROR_SYSTEM, "its pod got too little ephemeral storage");
        return START_AGAIN;
    }
    enum start_outcome outcome = await_start(cluster, deadline, &progress, err);
    if (outcome == START_DONE && progress.tries_userns)
        cluster->user_namespaces = USERNS_AVAILABLE;
    return outcome;
}

bool cluster_start_pod(struct cluster *cluster, const struct deadline *deadline,
                       enum pull_wait wait, struct error *err)
{
    for (int pods = 1;; pods++) {
        enum start_outcome outcome = start_pod(cluster, deadline, wait, err);
        if (outcome != START_AGAIN || pods == MAX_PODS)
            return outcome == START_DONE;
        if (!cluster_destroy(&cluster->instance, deadline->spec->name, err) ||
            !deadline_sleep(deadline, (pods - 1LL) * REJECTION_PAUSE_MS, err))
            return false;
    }
}

bool cluster_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                    struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct deadline deadline = deadline_for_start(instance, spec);
    return spec->pin ? cluster_start_pinned(cluster, &deadline, err)
                     : cluster_start_pod(cluster, &deadline, PULL_WAITS, err);
}
