/* How a pod takes part in a node's drain. Its grace period and its annotations for autoscalers are
 * in pod_defaults.json, and worker/session/eviction.c has what its session does. */
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"

#define CALL_MS 5000
#define UNKNOWN_GRACE_MS 15000 /* as when a spot node shuts down, which deletes no pod */

#define KARPENTER "karpenter.sh/do-not-disrupt"
#define AUTOSCALER "cluster-autoscaler.kubernetes.io/safe-to-evict"

/* The namespace outlives every worker, and replaces no pod, which is left to the session. */
static void set_owner(const struct cluster *cluster, json_object *metadata, const char *uid)
{
    json_object *owners = js_array(metadata, "ownerReferences");
    for (size_t i = 0; i < js_len(owners); i++)
        if (js_bool(js_at(owners, i), "controller"))
            return;
    json_object *owner = js_push_object(owners);
    js_set_str(owner, "apiVersion", "v1");
    js_set_str(owner, "kind", "Namespace");
    js_set_str(owner, "name", cluster->namespace);
    js_set_str(owner, "uid", uid);
    js_set_bool(owner, "controller", true);
}

void eviction_prepare_pod(const struct cluster *cluster, json_object *pod,
                          const char *namespace_uid, bool is_warm)
{
    json_object *metadata = js_get(pod, "metadata");
    set_owner(cluster, metadata, namespace_uid);
    if (is_warm && cluster->may_patch) {
        js_remove(js_object(metadata, "annotations"), KARPENTER);
        js_set_str(js_object(metadata, "annotations"), AUTOSCALER, "true");
    }
}

static void protect(struct backend_instance *instance, const char *name)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct error err;
    const struct sandbox_spec spec = {name, "default", .profile = instance->profile};
    AUTO_JS json_object *pod = cluster->may_patch ? pod_manifest(instance, &spec, &err) : NULL;
    if (!pod)
        return;
    json_object *wanted = js_get(js_get(pod, "metadata"), "annotations");
    AUTO_JS json_object *patch = json_object_new_object();
    json_object *annotations = js_object(js_object(patch, "metadata"), "annotations");
    json_object_object_add(annotations, KARPENTER, js_copy(js_get(wanted, KARPENTER)));
    json_object_object_add(annotations, AUTOSCALER, js_copy(js_get(wanted, AUTOSCALER)));

    const struct deadline deadline = {clock_ms() + CALL_MS};
    AUTO_REST_CALL struct rest_call call = {"PATCH", patch, .deadline = &deadline};
    if (!rest_call(&cluster->rest, &call, &err, "%s/pods/%s", cluster->path, name) &&
        call.status != 404)
        log_warning("an autoscaler may evict sandbox %s: %s", name, err.message);
}

/* What a drain gives the pod, unless it asks for another period. */
static int64_t own_grace_sec(struct backend_instance *instance, const char *name)
{
    struct error err;
    const struct sandbox_spec spec = {name, "default", .profile = instance->profile};
    AUTO_JS json_object *pod = pod_manifest(instance, &spec, &err);
    return js_int(js_get(pod, "spec"), "terminationGracePeriodSeconds", -1);
}

static int64_t grace_ms(struct backend_instance *instance, const char *name)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct error err;
    const struct deadline deadline = {clock_ms() + CALL_MS};
    AUTO_REST_CALL struct rest_call call = {.deadline = &deadline};
    bool has_answer = rest_call(&cluster->rest, &call, &err, "%s/pods/%s", cluster->path, name) ||
                      call.status == 404;
    int64_t seconds = has_answer
                          ? js_int(js_get(call.reply, "metadata"), "deletionGracePeriodSeconds", -1)
                          : own_grace_sec(instance, name);
    return seconds < 0 ? UNKNOWN_GRACE_MS : MIN(seconds, INT32_MAX) * 1000;
}

const struct eviction_ops cluster_evictions = {.grace_ms = grace_ms, .protect = protect};
