/* Gives pods with root a user namespace where the cluster has them. A worker may not read the
 * nodes' features, so it asks for one until the API server or a kubelet refuses. */
#include <string.h>

#include "lib/obs/log.h"
#include "worker/backend/kubernetes/cluster.h"

static bool is_left_to_worker(const struct profile *profile)
{
    return profile->root && !js_get(js_get(profile->pod_template, "spec"), "hostUsers");
}

static bool has_user_namespace(json_object *pod)
{
    json_object *spec = js_get(pod, "spec");
    return js_get(spec, "hostUsers") && !js_bool(spec, "hostUsers");
}

static void give_up(struct cluster *cluster, const char *why)
{
    if (atomic_exchange(&cluster->user_namespaces, USERNS_MISSING) != USERNS_MISSING)
        log_warning("profile %s: root in a sandbox is user 0 of its node, with few capabilities, "
                    "as the cluster gives no user namespaces (%s)",
                    cluster->instance.profile->name, why);
}

bool host_users_request(const struct cluster *cluster, json_object *pod)
{
    enum userns_support support = cluster->user_namespaces;
    if (!is_left_to_worker(cluster->instance.profile) || support == USERNS_MISSING)
        return false;
    js_set_bool(js_get(pod, "spec"), "hostUsers", false);
    return support == USERNS_UNKNOWN;
}

bool host_users_check_reply(struct cluster *cluster, json_object *sent, json_object *accepted,
                            struct error *err)
{
    const struct profile *profile = cluster->instance.profile;
    if (!profile->root || !has_user_namespace(sent) || has_user_namespace(accepted))
        return true;
    if (!is_left_to_worker(profile))
        return error_set(err, ERROR_SYSTEM,
                         "the API server ignores hostUsers of pod_template: enable its feature "
                         "gate UserNamespacesSupport");
    give_up(cluster, "its API server ignores hostUsers");
    return true;
}

bool host_users_note_event(struct cluster *cluster, const char *message)
{
    if (!strstr(message, "user namespaces"))
        return false;
    give_up(cluster, message);
    return true;
}
