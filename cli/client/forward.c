#include "cli/client/forward.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/queue.h>

#include "lib/event/pool.h"
#include "lib/net/acceptor.h"
#include "lib/net/connect.h"
#include "lib/net/relay.h"
#include "lib/net/tls.h"
#include "lib/net/upgrade.h"
#include "lib/net/url.h"
#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "proto/port.h"

#define CONNECT_SEC 5
#define UPGRADE_MS 60000 /* it may wait for a takeover */
#define MAX_CONNECTIONS 128

struct connection {
    LIST_ENTRY(connection) link;
    struct forwarder *forwarder;
    struct transport local;

    /* A pool thread's, until there is a relay. */
    struct transport remote;
    bool is_open;
    struct error err;

    struct relay *relay;
};

struct forwarder {
    /* Constant, and read by the pool's threads. */
    char *host;
    char *port;
    char *request;
    struct ssl_ctx_st *tls; /* or NULL */

    struct loop *loop;
    struct pool *pool;
    struct acceptor *acceptor;
    LIST_HEAD(, connection) connections;
    size_t count;
    bool is_stopping;
};

static void close_connection(void *arg)
{
    struct connection *connection = arg;
    struct forwarder *forwarder = connection->forwarder;
    relay_free(connection->relay);
    transport_close(&connection->local);
    transport_close(&connection->remote);
    LIST_REMOVE(connection, link);
    free(connection);
    forwarder->count--;
    if (!forwarder->is_stopping)
        acceptor_resume(forwarder->acceptor);
    else if (!forwarder->count)
        loop_stop(forwarder->loop);
}

static bool upgrade(const struct forwarder *forwarder, struct transport *remote, struct error *err)
{
    /* Not every resolver knows that the names under localhost are this machine's. */
    const char *host = text_ends(forwarder->host, ".localhost") ? "localhost" : forwarder->host;
    int64_t deadline_ms = clock_ms() + UPGRADE_MS;
    AUTO_UPGRADE_REPLY struct upgrade_reply reply = {0};
    if ((remote->fd = connect_tcp(host, forwarder->port, CONNECT_SEC, err)) < 0)
        return error_prefix(err, "no gateway answers at preview_url");
    if ((forwarder->tls && !tls_start(remote, forwarder->tls, forwarder->host, deadline_ms, err)) ||
        !upgrade_request(remote, bytes_of(forwarder->request), deadline_ms, &reply, err))
        return error_prefix(err, "the gateway");
    AUTO_JS json_object *body = js_parse(buf_bytes(&reply.body));
    return reply.response.status == HTTP_SWITCHING ||
           error_set(err, ERROR_SYSTEM, "the gateway answers %d: %s", reply.response.status,
                     js_str_or(js_get(body, "error"), "message",
                               "let any proxy before it pass Upgrade requests"));
}

static void open_remote(void *arg)
{
    struct connection *connection = arg;
    connection->is_open = upgrade(connection->forwarder, &connection->remote, &connection->err);
}

static void on_opened(void *arg)
{
    struct connection *connection = arg;
    const struct forwarder *forwarder = connection->forwarder;
    if (!connection->is_open)
        log_warning("%s", connection->err.message);
    if (!connection->is_open || forwarder->is_stopping) {
        close_connection(connection);
        return;
    }
    connection->relay = relay_new(forwarder->loop, &connection->local, &connection->remote,
                                  close_connection, connection);
}

static void on_connection(void *arg, int fd)
{
    struct forwarder *forwarder = arg;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct connection *connection = mem_alloc(sizeof *connection);
    *connection = (struct connection){.forwarder = forwarder, .local = {fd}, .remote = {-1}};
    LIST_INSERT_HEAD(&forwarder->connections, connection, link);
    if (++forwarder->count == MAX_CONNECTIONS)
        acceptor_pause(forwarder->acceptor);
    pool_run(forwarder->pool, open_remote, on_opened, connection);
}

/* Those that a thread is still opening end when it has. */
static void on_signal(void *arg)
{
    struct forwarder *forwarder = arg;
    forwarder->is_stopping = true;
    acceptor_pause(forwarder->acceptor);
    for (struct connection *next, *each = LIST_FIRST(&forwarder->connections); each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->relay)
            close_connection(each);
    }
    if (!forwarder->count)
        loop_stop(forwarder->loop);
}

static void serve(struct forwarder *forwarder, int listener)
{
    struct loop *loop = forwarder->loop = loop_new();
    forwarder->pool = pool_new(loop, MAX_CONNECTIONS);
    forwarder->acceptor = acceptor_new(loop, listener, on_connection, forwarder);
    struct watch *watches[] = {watch_signal(loop, SIGINT, on_signal, forwarder),
                               watch_signal(loop, SIGTERM, on_signal, forwarder)};
    for (size_t i = 0; i < COUNT_OF(watches); i++)
        watch_start(watches[i]);
    loop_run(loop);
    pool_free(forwarder->pool);
    for (size_t i = 0; i < COUNT_OF(watches); i++)
        watch_free(watches[i]);
    acceptor_free(forwarder->acceptor);
    loop_free(loop);
}

bool forward_run(int listener, const struct forward_target *target, struct error *err)
{
    AUTO_URL CURLU *url = url_parse(target->origin);
    if (!url)
        return error_set(err, ERROR_SYSTEM, "the port's origin is no URL: %s", target->origin);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    AUTO_FREE char *request =
        mem_printf("GET / HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: " TCP_UPGRADE
                   "\r\n" TOKEN_HEADER ": %s\r\n\r\n",
                   strrchr(target->origin, '/') + 1, target->token);
    struct forwarder forwarder = {host, port, request};
    if (text_starts(target->origin, "https:") &&
        !(forwarder.tls = tls_context_new(&(struct tls_keys){0}, err)))
        return false;
    serve(&forwarder, listener);
    tls_context_free(forwarder.tls);
    return true;
}
