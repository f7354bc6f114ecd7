/* Checks that the cluster would accept the profile's pods from this worker, without creating
 * one. */

#include "lib/util/text.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"

static const struct right {
    const char *verb;
    const char *resource;
    const char *subresource;
} rights[] = {
    {"get", "namespaces"}, {"create", "pods"}, {"get", "pods"},         {"list", "pods"},
    {"watch", "pods"},     {"delete", "pods"}, {"get", "pods", "exec"}, {"create", "pods", "exec"},
};

/* A SelfSubjectAccessReview needs no permission of its own. */
static bool note_if_denied(struct cluster *cluster, const struct right *right, struct buf *denied,
                           struct error *err)
{
    AUTO_JS json_object *review = json_object_new_object();
    json_object *action = json_child(json_child(review, "spec"), "resourceAttributes");
    js_set_str(action, "namespace", cluster->namespace);
    js_set_str(action, "verb", right->verb);
    js_set_str(action, "resource", right->resource);
    js_set_str(action, "subresource", right->subresource);
    if (text_equal(right->resource, "namespaces"))
        js_set_str(action, "name", cluster->namespace);

    AUTO_REST_CALL struct rest_call call = {"POST", review};
    if (!rest_call(&cluster->rest, &call, err,
                   "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"))
        return (call.status == 401 || call.status == 403) &&
               error_prefix(err, "renew the token or the client certificate");
    AUTO_FREE char *words =
        mem_printf("%s %s%s%s", right->verb, right->resource, right->subresource ? "/" : "",
                   right->subresource ? right->subresource : "");
    if (!js_bool(js_get(call.reply, "status"), "allowed"))
        buf_add_item(denied, words);
    return true;
}

static bool check_rights(struct cluster *cluster, struct error *err)
{
    AUTO_BUF struct buf denied = {0};
    for (size_t i = 0; i < COUNT_OF(rights); i++)
        if (!note_if_denied(cluster, &rights[i], &denied, err))
            return false;
    return !denied.len ||
           error_set(err, ERROR_SYSTEM,
                     "in the namespace %s this worker may not %s: bind it to a Role that allows it",
                     cluster->namespace, denied.data);
}

/* The reach is the namespace's uid, which is the same through any address and unique per
 * cluster. */
static bool find_reach(struct cluster *cluster, struct error *err)
{
    AUTO_REST_CALL struct rest_call call = {0};
    if (!rest_call(&cluster->rest, &call, err, "%s", cluster->path))
        return call.status == 404 &&
               error_set(err, ERROR_SYSTEM,
                         "there is no namespace %s: create it, or set the profile's namespace",
                         cluster->namespace);
    const char *uid = js_str(js_get(call.reply, "metadata"), "uid");
    if (!uid)
        return error_set(err, ERROR_SYSTEM, "%s is not a Kubernetes API server",
                         cluster->rest.shown);
    instance_set_reach(&cluster->instance, uid);
    return true;
}

static bool rehearse(struct cluster *cluster, struct error *err)
{
    AUTO_JS json_object *pod =
        pod_describe(&cluster->instance, &(struct sandbox_order){"bf-0", "default"}, err);
    if (!pod)
        return false;
    AUTO_REST_CALL struct rest_call call = {"POST", pod};
    return rest_call(&cluster->rest, &call, err, "%s/pods?dryRun=All&fieldValidation=Strict",
                     cluster->path) ||
           refusal_may_pass(&call) || refusal_explain(&call, err);
}

bool cluster_check(struct backend_instance *instance, bool is_suspect, struct error *err)
{
    return instance_check_by_examining(instance, err) &&
           (!is_suspect || rehearse((struct cluster *)instance, err));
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

    if (profile->pids)
        instance_lacks_limit(instance,
                             "pids is not enforced: set the kubelets' podPidsLimit, and pids to 0");
    if (text_equal(profile->network, "none"))
        buf_add_text(&instance->caveats,
                     "network is none only if the cluster enforces a NetworkPolicy "
                     "for the pods labelled boxfleet/network=none\n");
    return check_rights(cluster, err) && find_reach(cluster, err) && rehearse(cluster, err);
}
