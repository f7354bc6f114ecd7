/* Sandboxes as pods in one namespace of a cluster, through its API. docs/kubernetes.md describes
 * them. A sandbox NAME is the pod NAME, and nothing else. */
#pragma once

#include "worker/backend/rest.h"

/* The source of the bearer token, which can change at run time. At most one of three is used. */
struct credentials {
    char *file;
    char *token;
    json_object *plugin; /* the command of a credential plugin */

    pthread_mutex_t lock; /* guards `token` and `expires_ms` if there is a plugin */
    int64_t expires_ms;   /* since 1970 */
};

enum userns_support { USERNS_UNKNOWN, USERNS_AVAILABLE, USERNS_MISSING };

struct cluster {
    struct backend_instance instance;
    struct rest rest;
    struct credentials credentials;
    char *namespace;
    char *path;                /* of the namespace in the API */
    bool may_patch;            /* pods */
    atomic_bool sizes_storage; /* see storage_limit_note_reply */
    _Atomic enum userns_support user_namespaces;
};

bool cluster_open(struct backend_instance *instance, struct error *err);
bool cluster_check(struct backend_instance *instance, bool needs_full_check, struct error *err);

/* Sets `rest`, `credentials` and `namespace` from a kubeconfig or the pod's service account. */
bool cluster_find(struct cluster *cluster, struct error *err);

/* Asks for the namespace's uid, which changes if it is created again. The caller frees it. NULL on
 * failure. `deadline` may be NULL. */
char *cluster_read_uid(struct cluster *cluster, const struct deadline *deadline, struct error *err);

bool cluster_create(struct backend_instance *instance, const struct sandbox_spec *spec,
                    struct error *err);

/* What to do when the kubelet fails to pull an image for a reason that may pass. */
enum pull_wait { PULL_WAITS, PULL_GIVES_UP };

/* The two ways of cluster_create: with the profile's image, and with the spec's pin. */
bool cluster_start_pod(struct cluster *cluster, const struct deadline *deadline,
                       enum pull_wait wait, struct error *err);
bool cluster_start_pinned(struct cluster *cluster, const struct deadline *deadline,
                          struct error *err);

bool cluster_identify_image(struct backend_instance *instance, const char *name,
                            struct image_pin *pin, struct error *err);
bool cluster_destroy(struct backend_instance *instance, const char *name, struct error *err);

/* A pod_manifest with what depends on the cluster, or NULL. Sets *tries_userns as below. */
json_object *cluster_pod(struct cluster *cluster, const struct deadline *deadline,
                         bool *tries_userns, struct error *err);

extern const struct eviction_ops cluster_evictions;

/* Gives a pod the owner that `kubectl drain` asks for, and lets autoscalers evict a warm one. */
void eviction_prepare_pod(const struct cluster *cluster, json_object *pod,
                          const char *namespace_uid, bool is_warm);

/* Whether the cluster gave a pod a limit on ephemeral storage that its volumes do not fit in, as
 * GKE Autopilot or a LimitRange does. From then on, storage_limit_apply asks for enough. */
bool storage_limit_note_reply(struct cluster *cluster, json_object *sent, json_object *accepted);
void storage_limit_apply(const struct cluster *cluster, json_object *pod);

/* Sets `hostUsers: false` in a pod with root, unless the template decides or the cluster has
 * refused it. True if no pod has shown yet whether that works. */
bool host_users_request(const struct cluster *cluster, json_object *pod);

/* Notices that the API server has dropped that field. Fails if the template demands it. */
bool host_users_check_reply(struct cluster *cluster, json_object *sent, json_object *accepted,
                            struct error *err);

/* Whether a pod's warning event says that its node has no user namespaces, which is remembered. */
bool host_users_note_event(struct cluster *cluster, const char *message);

/* Whether the rejection of a new pod is transient, such as a quota that other pods fill. */
bool rejection_is_transient(const struct rest_call *call);

/* Appends advice to the error of a rejected pod. Returns false. */
bool rejection_explain(const struct rest_call *call, struct error *err);

/* `exec` is that member of a kubeconfig's user, and `dir` is the kubeconfig's directory.
 * `server` is passed to the plugin if it sets provideClusterInfo. */
bool credentials_use_plugin(struct credentials *credentials, json_object *exec, const char *dir,
                            json_object *server, struct error *err);

/* The `get_token` of a struct rest, for a struct credentials. */
bool credentials_get_token(void *arg, bool was_rejected, struct buf *token, struct error *err);
void credentials_free(struct credentials *credentials);
