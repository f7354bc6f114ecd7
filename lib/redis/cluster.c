#include "lib/redis/cluster.h"

#include <stdio.h>

#include "lib/redis/cluster_slot.h"
#include "lib/util/text.h"

#define MAX_NODES 1024
#define MAX_TRIED_NODES 16 /* beyond the seeds, in one attempt */
#define MAX_REDIRECTS 5

static const char *hostname_of(const struct cluster *cluster, const struct endpoint *at)
{
    for (size_t i = 0; i < cluster->count; i++)
        if (endpoint_equal(&cluster->nodes[i].at, at))
            return cluster->nodes[i].hostname;
    return "";
}

/* Nodes are often named by address, and have a certificate only for the name that they announce, or
 * for that of the whole Cluster. */
static bool connect_node(const struct cluster *cluster, struct sync_conn *conn,
                         const struct endpoint *at, struct error *err)
{
    const char *aliases[] = {hostname_of(cluster, at), conn->address->seeds.at[0].host, NULL};
    return sync_conn_open(conn, at, aliases, err);
}

bool cluster_connect_any(struct cluster *cluster, struct sync_conn *conn, struct endpoint *at,
                         struct error *err)
{
    const struct endpoint_list *seeds = &conn->address->seeds;
    size_t total = seeds->count + cluster->count;
    for (size_t tried = 0; tried < total && tried < seeds->count + MAX_TRIED_NODES; tried++) {
        size_t i = cluster->first % total;
        bool is_seed = i < seeds->count;
        struct error why;
        *at = is_seed ? seeds->at[i] : cluster->nodes[i - seeds->count].at;
        bool is_open =
            is_seed ? sync_conn_open(conn, at, NULL, &why) : connect_node(cluster, conn, at, &why);
        cluster->first = i + 1; /* a node that is cut off from the others must not be asked alone */
        if (is_open && sync_conn_try(conn, COMMAND("HELLO", "2"), &why))
            return true;
        if (why.code != ERROR_UNREACHABLE && total > 1) /* each node has its own users */
            error_prefix(&why, "the node at %s:%s", at->host, at->port);
        if (!tried || (err->code == ERROR_UNREACHABLE && why.code != ERROR_UNREACHABLE))
            *err = why;
    }
    return false;
}

static void add_node(struct cluster *cluster, const redisReply *fields, bool has_tls,
                     const struct endpoint *from)
{
    const redisReply *port = reply_field(fields, has_tls ? "tls-port" : "port");
    const char *health = reply_text(reply_field(fields, "health"));
    struct cluster_node node = {.is_primary =
                                    text_equal(reply_text(reply_field(fields, "role")), "master") &&
                                    !text_starts(health, "fail")};
    snprintf(node.id, sizeof node.id, "%s", reply_text(reply_field(fields, "id")));
    snprintf(node.hostname, sizeof node.hostname, "%s",
             reply_text(reply_field(fields, "hostname")));
    if (cluster->count == MAX_NODES ||
        !cluster_read_endpoint(reply_text(reply_field(fields, "endpoint")),
                               reply_int(port ? port : reply_field(fields, "port")), from,
                               &node.at))
        return;
    cluster->nodes = mem_grow(cluster->nodes, cluster->count, sizeof node);
    cluster->nodes[cluster->count++] = node;
}

/* A user that may not list them gets by with the seeds and the redirections. */
static bool list_nodes(struct cluster *cluster, struct sync_conn *conn, const struct endpoint *at,
                       struct error *err)
{
    if (!sync_conn_try(conn, COMMAND("CLUSTER", "SHARDS"), err))
        return false;
    if (!reply_count(conn->reply))
        return true;
    free(STEAL(cluster->nodes));
    cluster->count = 0;
    for (size_t i = 0; i < reply_count(conn->reply); i++) {
        const redisReply *nodes = reply_field(reply_at(conn->reply, i), "nodes");
        for (size_t n = 0; n < reply_count(nodes); n++)
            add_node(cluster, reply_at(nodes, n), conn->address->tls, at);
    }
    return true;
}

/* Asks for a key that never exists. A refusal that is not the Cluster's is left to the link, whose
 * own commands will meet it. */
static bool follow_redirects(struct cluster *cluster, struct sync_conn *conn, const char *prefix,
                             struct endpoint *at, struct error *err)
{
    AUTO_FREE char *key = mem_printf("%snone", prefix);
    bool was_asked = false;
    for (int redirects = 0;; redirects++) {
        if (!list_nodes(cluster, conn, at, err) ||
            !sync_conn_try(conn, COMMAND("EXISTS", key), err))
            return error_prefix(err, "the node at %s:%s", at->host, at->port);
        if (!reply_is_rerouting(conn->reply))
            return true;
        const char *error = reply_text(conn->reply);
        if (was_asked)
            return error_set(err, ERROR_ELSEWHERE, "slot %d is being migrated to %s:%s",
                             cluster_slot(prefix), at->host, at->port);
        if (redirects == MAX_REDIRECTS || !cluster_read_redirect(error, at, at))
            return error_set(err, ERROR_ELSEWHERE, "%s", error);
        was_asked = text_starts(error, "ASK");
        if (!connect_node(cluster, conn, at, err))
            return error_prefix(err, "the primary of slot %d, at %s:%s", cluster_slot(prefix),
                                at->host, at->port);
    }
}

/* 0 if the node does not say. */
static int64_t count_keys(const struct cluster *cluster, const struct sync_conn *like,
                          const struct endpoint *at, int slot)
{
    CLEANUP(sync_conn_close)
    struct sync_conn conn = {.address = like->address,
                             .is_cancelled = like->is_cancelled,
                             .timeout_sec = like->timeout_sec,
                             .transport.fd = -1};
    struct error ignored;
    AUTO_FREE char *number = mem_printf("%d", slot);
    return connect_node(cluster, &conn, at, &ignored) &&
                   sync_conn_call(&conn, COMMAND("CLUSTER", "COUNTKEYSINSLOT", number), &ignored)
               ? reply_int(conn.reply)
               : 0;
}

/* A migration that was called off, or whose source failed over, leaves a primary that serves the
 * slot with only some of its keys. */
static bool check_slot_is_whole(const struct cluster *cluster, struct sync_conn *conn, int slot,
                                struct error *err)
{
    if (!sync_conn_try(conn, COMMAND("CLUSTER", "MYID"), err))
        return false;
    for (size_t i = 0; i < cluster->count && !reply_failed(conn->reply); i++) {
        const struct cluster_node *node = &cluster->nodes[i];
        if (node->is_primary && !text_equal(node->id, reply_text(conn->reply)) &&
            count_keys(cluster, conn, &node->at, slot))
            return error_set(err, ERROR_ELSEWHERE,
                             "some keys of slot %d are at %s:%s, which does not serve it", slot,
                             node->at.host, node->at.port);
    }
    return true;
}

bool cluster_connect_primary(struct cluster *cluster, struct sync_conn *conn, const char *prefix,
                             struct endpoint *at, struct error *err)
{
    if (follow_redirects(cluster, conn, prefix, at, err) &&
        check_slot_is_whole(cluster, conn, cluster_slot(prefix), err)) {
        bool was_seed = cluster->first <= conn->address->seeds.count;
        cluster->first = was_seed ? cluster->first - 1 : 0;
        return true;
    }
    if (err->code == ERROR_UNREACHABLE)
        err->code = ERROR_ELSEWHERE;
    return false;
}

void cluster_free(struct cluster *cluster)
{
    free(cluster->nodes);
}
