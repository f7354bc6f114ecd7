/* Checks that the cluster would accept the profile's pods from this worker, without creating
 * one. */

#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"

#define CHECK_MS 30000

static const struct permission {
    const char *verb;
    const char *resource;
    const char *subresource;
} permissions[] = {
    {"get", "namespaces"}, {"create", "pods"}, {"get", "pods"},         {"list", "pods"},
    {"watch", "pods"},     {"delete", "pods"}, {"get", "pods", "exec"}, {"create", "pods", "exec"},
};

/* A SelfSubjectAccessReview needs no permission of its own. */
static bool check_permission(struct cluster *cluster, const struct permission *permission,
                             struct buf *denied, struct error *err)
{
    AUTO_JS json_object *review = json_object_new_object();
    json_object *action = js_object(js_object(review, "spec"), "resourceAttributes");
    js_set_str(action, "namespace", cluster->namespace);
    js_set_str(action, "verb", permission->verb);
    js_set_str(action, "resource", permission->resource);
    js_set_str(action, "subresource", permission->subresource);
    if (text_equal(permission->resource, "namespaces"))
        js_set_str(action, "name", cluster->namespace);

    AUTO_REST_CALL struct rest_call call = {"POST", review};
    if (!rest_call(&cluster->rest, &call, err,
                   "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"))
        return call.status == 401 || call.status == 403
                   ? error_prefix(err, "renew the token or the client certificate")
                   : false;
    AUTO_FREE char *text = mem_printf("%s %s%s%s", permission->verb, permission->resource,
                                      permission->subresource ? "/" : "",
                                      permission->subresource ? permission->subresource : "");
    if (!js_bool(js_get(call.reply, "status"), "allowed"))
        buf_add_item(denied, text);
    return true;
}

static bool check_permissions(struct cluster *cluster, struct error *err)
{
    AUTO_BUF struct buf denied = {0};
    for (size_t i = 0; i < COUNT_OF(permissions); i++)
        if (!check_permission(cluster, &permissions[i], &denied, err))
            return false;
    AUTO_BUF struct buf optional = {0};
    if (!check_permission(cluster, &(struct permission){"patch", "pods"}, &optional, err))
        return false;
    cluster->may_patch = !optional.len;
    if (!cluster->may_patch && cluster->instance.profile->warm)
        buf_add_text(
            &cluster->instance.warnings,
            "autoscalers cannot remove nodes with warm pods, as this worker may not patch pods\n");
    return !denied.len ||
           error_set(err, ERROR_SYSTEM,
                     "in the namespace %s this worker may not %s: bind it to a Role that allows it",
                     cluster->namespace, denied.data);
}

char *cluster_read_uid(struct cluster *cluster, const struct deadline *deadline, struct error *err)
{
    AUTO_REST_CALL struct rest_call call = {.deadline = deadline};
    bool answered = rest_call(&cluster->rest, &call, err, "%s", cluster->path);
    const char *uid = answered ? js_str(js_get(call.reply, "metadata"), "uid") : NULL;
    if (call.status == 404)
        error_set(err, ERROR_SYSTEM,
                  "there is no namespace %s: create it, or set the profile's namespace",
                  cluster->namespace);
    else if (answered && !uid)
        error_set(err, ERROR_SYSTEM, "%s is not a Kubernetes API server", cluster->rest.shown);
    return mem_strdup(uid);
}

/* The reach is the namespace's uid, which is the same through any address and unique per
 * cluster. */
static bool find_reach(struct cluster *cluster, struct error *err)
{
    AUTO_FREE char *uid = cluster_read_uid(cluster, NULL, err);
    if (uid)
        instance_set_reach(&cluster->instance, uid);
    return uid;
}

static bool dry_run(struct cluster *cluster, struct error *err)
{
    const struct sandbox_spec spec = {"bf-0", "default", .profile = cluster->instance.profile};
    const struct deadline deadline = {clock_ms() + CHECK_MS, .spec = &spec};
    for (;;) { /* twice at most, as the second pod has sized its storage */
        bool tries_userns;
        AUTO_JS json_object *pod = cluster_pod(cluster, &deadline, &tries_userns, err);
        if (!pod)
            return false;
        AUTO_REST_CALL struct rest_call call = {"POST", pod};
        if (!rest_call(&cluster->rest, &call, err, "%s/pods?dryRun=All&fieldValidation=Strict",
                       cluster->path))
            return rejection_is_transient(&call) || rejection_explain(&call, err);
        if (!storage_limit_note_reply(cluster, pod, call.reply))
            return host_users_check_reply(cluster, pod, call.reply, err);
    }
}

bool cluster_check(struct backend_instance *instance, bool needs_full_check, struct error *err)
{
    return instance_ping(instance, err) &&
           (!needs_full_check || dry_run((struct cluster *)instance, err));
}

bool cluster_open(struct backend_instance *instance, struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    const struct profile *profile = instance->profile;
    if (!container_check_profile(profile, err))
        return false;
    if (!profile->guest_image)
        return error_set(err, ERROR_SYSTEM,
                         "set \"guest_image\" to an image with boxfleet-guest on its PATH");
    if (!cluster_find(cluster, err))
        return false;
    struct buf path = {0};
    buf_add_text(&path, "/api/v1/namespaces/");
    url_escape(&path, cluster->namespace, "");
    cluster->path = buf_steal(&path);

    instance->ignores.pids = true;
    if (profile->pids)
        instance_warn_unenforced(
            instance, "pids is not enforced: set the kubelets' podPidsLimit, and pids to 0");
    if (text_equal(profile->network, "none"))
        buf_add_text(&instance->warnings,
                     "network is none only if the cluster enforces a NetworkPolicy "
                     "for the pods labelled boxfleet/network=none\n");
    return check_permissions(cluster, err) && find_reach(cluster, err) && dry_run(cluster, err);
}
