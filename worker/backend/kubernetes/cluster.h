/* Sandboxes as pods in one namespace of a cluster, through its API. docs/kubernetes.md describes
 * them. A sandbox NAME is the pod NAME, and nothing else. */
#pragma once

#include "worker/backend/kubernetes/login.h"
#include "worker/backend/rest.h"

struct cluster {
    struct backend_instance instance;
    struct rest rest;
    struct login login;
    char *namespace;
    char *path; /* of the namespace in the API */
};

bool cluster_open(struct backend_instance *instance, struct error *err);
bool cluster_check(struct backend_instance *instance, bool is_suspect, struct error *err);

/* Opens `rest`, and fills in `login` and `namespace`, from a kubeconfig or the worker's own pod. */
bool cluster_find(struct cluster *cluster, struct error *err);

bool cluster_create(struct backend_instance *instance, const struct sandbox_order *order,
                    struct error *err);

/* Whether the refusal of a new pod may pass, as a quota's does when other pods end. */
bool refusal_may_pass(const struct rest_call *call);

/* Adds the cure to the error of a refused pod. Returns false. */
bool refusal_explain(const struct rest_call *call, struct error *err);
