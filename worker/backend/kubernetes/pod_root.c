/* What `root: true` changes in a pod. It stays within the Pod Security level "baseline". */
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/container.h"
#include "worker/backend/kubernetes/pod.h"

#define MAX_MAPPED_ID 65535

static json_object *container_of(json_object *pod)
{
    return merge_find(js_get(js_get(pod, "spec"), "containers"), POD_CONTAINER);
}

/* The limit covers the root's changes and the volumes together. Without a request of its own, all
 * of it would be reserved on the node. */
void pod_set_root_defaults(json_object *pod, int64_t workspace_mb)
{
    if (!workspace_mb)
        return;
    json_object *resources = js_object(container_of(pod), "resources");
    js_setf(js_object(resources, "limits"), "ephemeral-storage", "%lldMi", (long long)workspace_mb);
    js_set_str(js_object(resources, "requests"), "ephemeral-storage", "1Mi");
}

/* A restarted container would have lost the root's changes, but kept the workspace. */
void pod_grant_root(json_object *pod, const struct profile *profile)
{
    json_object *container = container_of(pod);
    json_object *security = js_get(container, "securityContext");
    js_set_str(js_get(pod, "spec"), "restartPolicy", "Never");
    js_pushf(js_array(container, "args"), "--root=%lld", (long long)profile->user);
    container_push_account_options(js_array(container, "args"), profile);
    js_set_int(security, "runAsUser", 0);
    js_set_int(security, "runAsGroup", 0);
    js_set_bool(security, "runAsNonRoot", false);
    js_set_bool(security, "readOnlyRootFilesystem", false);
    js_set_str(security, "procMount", "Default");
    for (const char *const *name = container_root_capabilities; *name; name++)
        js_push_str(js_array(js_get(security, "capabilities"), "add"), *name);
}

static bool check_mount(json_object *mount, json_object *volumes, struct error *err)
{
    const char *name = js_str_or(mount, "name", "");
    AUTO_FREE char *target = path_resolve("/", js_str_or(mount, "mountPath", ""));
    bool is_writable = !js_bool(mount, "readOnly");
    if (text_equal(name, "guest") ? is_writable : path_below(target, CONTAINER_GUEST_DIR) != NULL)
        return error_set(err, ERROR_SYSTEM,
                         "root could replace the guest through the mount at %s: remove that from "
                         "pod_template",
                         target);
    if (is_writable && js_get(merge_find(volumes, name), "hostPath"))
        return error_set(err, ERROR_SYSTEM,
                         "root in a sandbox could leave a set-user-id program of the node's root "
                         "in the hostPath volume \"%s\": mount it read-only",
                         name);
    return true;
}

bool pod_check_root(json_object *pod, const struct profile *profile, struct error *err)
{
    if (profile->user > MAX_MAPPED_ID && !js_bool(js_get(pod, "spec"), "hostUsers"))
        return error_set(err, ERROR_SYSTEM,
                         "with root, user must be at most %d, to fit a pod's user namespace",
                         MAX_MAPPED_ID);
    /* Hooks and probes would run programs of root's choice with the guest's capabilities. */
    static const char *const refused[] = {"lifecycle", "livenessProbe", "readinessProbe",
                                          "startupProbe", "restartPolicy"};
    json_object *container = container_of(pod);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (js_get(container, refused[i]))
            return error_set(err, ERROR_SYSTEM,
                             "with root, the container \"" POD_CONTAINER "\" can have no %s: "
                             "remove it from pod_template",
                             refused[i]);
    json_object *mounts = js_get(container, "volumeMounts");
    for (size_t i = 0; i < js_len(mounts); i++)
        if (!check_mount(js_at(mounts, i), js_get(js_get(pod, "spec"), "volumes"), err))
            return false;
    return true;
}
