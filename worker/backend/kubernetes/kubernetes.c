#include "lib/util/text.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/kubernetes/pod.h"
#include "worker/backend/kubernetes/websocket.h"

#define PAGE_SIZE 500
#define MAX_PAGES 1000
#define ONLY_METADATA                                                                              \
    "Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

static void cluster_close(struct backend_instance *instance)
{
    struct cluster *cluster = (struct cluster *)instance;
    rest_close(&cluster->rest);
    credentials_free(&cluster->credentials);
    free(cluster->namespace);
    free(cluster->path);
}

static bool cluster_attach(struct backend_instance *instance, const char *name,
                           struct transport *transport, struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    AUTO_BUF struct buf headers = {0};
    AUTO_FREE char *accept = websocket_handshake(&headers);
    AUTO_REST_CALL struct rest_call call = {
        .header = headers.data, .transport = transport, .reply_header = "Sec-WebSocket-Accept"};
    if (!rest_call(&cluster->rest, &call, err,
                   "%s/pods/%s/exec?container=" POD_CONTAINER "&command=" CONTAINER_GUEST
                   "&command=relay&stdin=true&stdout=true&stderr=true",
                   cluster->path, name))
        return false;
    if (!text_equal(call.header_value, accept)) {
        transport_close(transport);
        return error_set(err, ERROR_SYSTEM, "%s does not speak WebSocket", cluster->rest.shown);
    }
    transport->codec = websocket_codec_new();
    return true;
}

/* Only the API server's own 404 counts. A misrouted proxy may return one too. */
static bool is_missing(const struct rest_call *call)
{
    return call->status == 404 && text_equal(js_str(call->reply, "reason"), "NotFound");
}

static void cluster_inspect(struct backend_instance *instance, const char *name,
                            struct exit_info *exit_info)
{
    struct cluster *cluster = (struct cluster *)instance;
    struct error err;
    AUTO_REST_CALL struct rest_call call = {0};
    if (rest_call(&cluster->rest, &call, &err, "%s/pods/%s", cluster->path, name)) {
        pod_get_state(call.reply, exit_info);
        return;
    }
    exit_info->is_gone = is_missing(&call);
    exit_info_set_why(exit_info, "%s",
                      exit_info->is_gone ? "its pod was deleted or evicted" : err.message);
}

static bool delete_pod(struct cluster *cluster, const char *name, int grace_sec, struct error *err)
{
    AUTO_REST_CALL struct rest_call call = {"DELETE"};
    return rest_call(&cluster->rest, &call, err, "%s/pods/%s?gracePeriodSeconds=%d", cluster->path,
                     name, grace_sec) ||
           is_missing(&call);
}

/* With no grace period the pod leaves the API and the quota at once. But older kubelets take 0 for
 * the pod's own period, which is minutes, unless they have been given a shorter one. */
bool cluster_destroy(struct backend_instance *instance, const char *name, struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    return delete_pod(cluster, name, 1, err) && delete_pod(cluster, name, 0, err);
}

static bool cluster_list(struct backend_instance *instance, json_object *names, struct error *err)
{
    struct cluster *cluster = (struct cluster *)instance;
    AUTO_FREE char *fleet = pod_label(instance->host->fleet);
    AUTO_BUF struct buf next = {0};
    for (int page = 0; page < MAX_PAGES && (!page || next.len); page++) {
        AUTO_REST_CALL struct rest_call call = {.header = ONLY_METADATA};
        if (!rest_call(&cluster->rest, &call, err,
                       "%s/pods?labelSelector=" POD_FLEET_LABEL "%%3D%s&limit=%d&continue=%s",
                       cluster->path, fleet, PAGE_SIZE, buf_text(&next)))
            return false;
        json_object *pods = js_get(call.reply, "items");
        for (size_t i = 0; i < js_len(pods); i++) {
            const char *name = js_str_or(js_get(js_at(pods, i), "metadata"), "name", "");
            if (text_starts(name, "bf-") && text_is_word(name))
                js_push_str(names, name);
        }
        buf_truncate(&next, 0);
        url_escape(&next, js_str_or(js_get(call.reply, "metadata"), "continue", ""), "");
    }
    return true;
}

const struct backend backend_kubernetes = {
    .name = "kubernetes",
    .instance_size = sizeof(struct cluster),
    .open = cluster_open,
    .close = cluster_close,
    .create = cluster_create,
    .attach = cluster_attach,
    .inspect = cluster_inspect,
    .destroy = cluster_destroy,
    .list = cluster_list,
    .check = cluster_check,
    .identify_image = cluster_identify_image,
    .evictions = &cluster_evictions,
};
