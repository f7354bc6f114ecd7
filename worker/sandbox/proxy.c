#include "worker/sandbox/proxy.h"

#include <poll.h>
#include <sys/queue.h>

#include "lib/fs/fs.h"
#include "lib/net/connect.h"
#include "lib/net/hosts.h"
#include "lib/net/tunnel.h"
#include "lib/obs/log.h"
#include "worker/sandbox/proxy_intercept.h"
#include "worker/sandbox/proxy_request.h"

#define CONNECT_SEC 10
#define MAX_REFUSALS 8

/* The guest closes a tunnel slightly before this side learns of it, so allow some slack. */
#define MAX_CONNECTIONS (2 * (size_t)MAX_TUNNELS)

struct connection {
    TAILQ_ENTRY(connection) link;
    struct proxy *proxy;
    enum { READING, WAITING, DIALING, ABANDONED /* closed while DIALING */, OPEN } state;
    struct tunnel tunnel;
    struct watch *readable;
    struct watch *writable;

    /* Owned by the pool thread during a dial. */
    struct proxy_request request;
    struct intercept *intercept; /* NULL for an opaque tunnel */
    int fd;
    struct error *err;
};

struct proxy {
    struct dialer *dialer;
    char *rules;
    const struct secret_list *tenant_secrets;
    const struct secret_list *profile_secrets;
    char *authority_seed;
    struct conn *conn;
    TAILQ_HEAD(, connection) connections;
    size_t count;
    size_t dialing; /* includes abandoned connections */
    bool is_closed; /* by proxy_free; the last dial then frees it */
    json_object *refusals;
};

static void connection_free(struct connection *connection)
{
    fd_close(&connection->fd);
    intercept_free(connection->intercept);
    buf_free(&connection->request.head);
    free(connection->err);
    free(connection);
}

static void connection_close(struct connection *connection)
{
    struct proxy *proxy = connection->proxy;
    watch_free(connection->readable);
    watch_free(connection->writable);
    tunnel_close(&connection->tunnel, proxy->conn ? conn_output(proxy->conn) : NULL);
    TAILQ_REMOVE(&proxy->connections, connection, link);
    proxy->count--;
    if (connection->state == DIALING)
        connection->state = ABANDONED;
    else
        connection_free(connection);
}

static void send_text(struct connection *connection, const char *text)
{
    struct bytes data = bytes_of(text);
    frame_write(conn_output(connection->proxy->conn), FRAME_DATA, connection->tunnel.stream, data);
    connection->tunnel.credit -= data.len;
}

/* False if the next result has that warning already, or enough of them. */
static bool add_warning(struct proxy *proxy, const char *message)
{
    if (!proxy->refusals)
        proxy->refusals = json_object_new_array();
    if (js_len(proxy->refusals) >= MAX_REFUSALS || js_contains(proxy->refusals, message))
        return false;
    js_push_str(proxy->refusals, message);
    return true;
}

/* The cure is often the operator's, so these are logged too. */
static void warn_about_secret(void *proxy, const char *message)
{
    if (add_warning(proxy, message))
        log_warning("%s", message);
}

static void refuse(struct connection *connection, int status, const char *why)
{
    AUTO_BUF struct buf answer = {0};
    proxy_write_refusal(&answer, status, why);
    send_text(connection, buf_text(&answer));
    if (status == 403)
        add_warning(connection->proxy, why);
    else if (connection->intercept)
        warn_about_secret(connection->proxy, why);
    connection_close(connection);
}

static void pump(void *arg)
{
    struct connection *connection = arg;
    if (!tunnel_pump(&connection->tunnel, conn_output(connection->proxy->conn))) {
        connection_close(connection);
        return;
    }
    short awaits = tunnel_poll_events(&connection->tunnel);
    (awaits & POLLIN ? watch_start : watch_stop)(connection->readable);
    (awaits & POLLOUT ? watch_start : watch_stop)(connection->writable);
}

static void connection_open(struct connection *connection)
{
    struct tunnel *tunnel = &connection->tunnel;
    struct buf *head = &connection->request.head;
    buf_consume(&tunnel->unwritten, connection->request.len);
    buf_add(head, buf_text(&tunnel->unwritten), tunnel->unwritten.len);
    buf_free(&tunnel->unwritten);
    tunnel->unwritten = *head;
    *head = (struct buf){0};

    tunnel->fd = fd_steal(&connection->fd);
    connection->state = OPEN;
    connection->readable =
        watch_readable(connection->proxy->dialer->loop, tunnel->fd, pump, connection);
    connection->writable =
        watch_writable(connection->proxy->dialer->loop, tunnel->fd, pump, connection);
    if (connection->intercept)
        intercept_start(connection->intercept, connection->proxy->dialer->loop, warn_about_secret,
                        connection->proxy);
    /* The server may not echo Connection: close, and the client would then reuse the connection. */
    if (connection->request.is_connect)
        send_text(connection, "HTTP/1.1 200 Connection established\r\n\r\n");
    else
        tunnel->second_line = "Connection: close\r\n";
    pump(connection);
}

static bool is_allowed(const void *rules, const struct sockaddr *address)
{
    return hosts_allow_address(rules, address);
}

static void dial(void *arg)
{
    struct connection *connection = arg;
    connection->err = mem_alloc(sizeof *connection->err);
    connection->fd =
        connect_tcp_filtered(connection->request.host, connection->request.port, CONNECT_SEC,
                             is_allowed, connection->proxy->rules, connection->err);
    if (connection->intercept && connection->fd >= 0)
        connection->fd =
            intercept_prepare(connection->intercept, connection->fd,
                              connection->proxy->dialer->ca_cache, CONNECT_SEC, connection->err);
}

static void refuse_dial(struct connection *connection)
{
    const char *host = connection->request.host;
    bool is_denied = connection->err->code == ERROR_URL_NOT_ALLOWED;
    AUTO_FREE char *why =
        is_denied ? mem_printf("boxfleet denied the host %s: its address is a "
                               "private one that network.allow does not list, in the profile or in "
                               "the session's own choice",
                               host)
                  : mem_printf("boxfleet could not reach %s: %s", host, connection->err->message);
    connection->state = WAITING;
    refuse(connection, is_denied ? 403 : 502, why);
}

static void dial_next(struct proxy *proxy);

static void on_dialed(void *arg)
{
    struct connection *connection = arg;
    struct proxy *proxy = connection->proxy;
    proxy->dialer->busy--;
    proxy->dialing--;
    if (connection->state == ABANDONED)
        connection_free(connection);
    else if (connection->fd >= 0)
        connection_open(connection);
    else
        refuse_dial(connection);
    dial_next(proxy);
    if (proxy->is_closed)
        proxy_free(proxy);
}

static void dial_next(struct proxy *proxy)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &proxy->connections, link) {
        if (connection->state != WAITING || proxy->dialing >= MAX_DIALS_PER_PROXY)
            continue;
        connection->state = DIALING;
        proxy->dialing++;
        proxy->dialer->busy++;
        pool_run(proxy->dialer->pool, dial, on_dialed, connection);
    }
}

/* Only for CONNECT, so that no secret goes over plain HTTP. */
static struct intercept *intercept_if_secret(const struct proxy *proxy,
                                             const struct proxy_request *request)
{
    if (!request->is_connect)
        return NULL;
    struct server_secrets secrets = {0};
    int64_t port = strtol(request->port, NULL, 10);
    server_secrets_find(&secrets, proxy->tenant_secrets, request->host, port);
    server_secrets_find(&secrets, proxy->profile_secrets, request->host, port);
    return secrets.count ? intercept_new(&secrets, proxy->authority_seed) : NULL;
}

/* A denied name is never resolved, since a DNS query could exfiltrate data. */
static void read_request(struct connection *connection)
{
    struct proxy_request *request = &connection->request;
    enum proxy_parse parsed = proxy_request_read(request, buf_bytes(&connection->tunnel.unwritten));
    if (parsed == PROXY_PARTIAL && !connection->tunnel.is_shut)
        return;
    if (parsed != PROXY_COMPLETE) {
        refuse(connection, 400,
               "boxfleet's proxy takes CONNECT HOST:PORT, or a request for an http URL");
    } else if (!hosts_allow_name(connection->proxy->rules, request->host)) {
        AUTO_FREE char *why =
            mem_printf("boxfleet denied the host %s: it is not in the network.allow of the "
                       "profile, or of the session if that has chosen one",
                       request->host);
        refuse(connection, 403, why);
    } else {
        connection->intercept = intercept_if_secret(connection->proxy, request);
        connection->state = WAITING;
        dial_next(connection->proxy);
    }
}

static void connection_new(struct proxy *proxy, uint32_t stream)
{
    struct connection *connection = mem_alloc(sizeof *connection);
    *connection = (struct connection){.proxy = proxy, .tunnel = tunnel_of(stream, -1), .fd = -1};
    TAILQ_INSERT_TAIL(&proxy->connections, connection, link);
    if (++proxy->count > MAX_CONNECTIONS)
        refuse(connection, 503, "boxfleet's proxy has too many connections from this sandbox");
}

bool proxy_on_frame(struct proxy *proxy, struct conn *conn, const struct frame *frame)
{
    ASSERT_ON_LOOP();
    proxy->conn = conn;
    struct connection *connection;
    TAILQ_FOREACH (connection, &proxy->connections, link)
        if (connection->tunnel.stream == frame->stream)
            break;
    if (!connection && frame->type == FRAME_TUNNEL)
        connection_new(proxy, frame->stream);
    if (!connection) /* any other frame was in flight when its tunnel closed */
        return true;

    if (!tunnel_on_frame(&connection->tunnel, frame))
        return false;
    if (connection->state == OPEN)
        pump(connection);
    else if (connection->tunnel.is_orphan)
        connection_close(connection);
    else if (connection->state == READING)
        read_request(connection);
    return true;
}

struct proxy *proxy_new(struct dialer *dialer, const char *rules)
{
    struct proxy *proxy = mem_alloc(sizeof *proxy);
    proxy->dialer = dialer;
    proxy->rules = mem_strdup(rules);
    TAILQ_INIT(&proxy->connections);
    return proxy;
}

void proxy_set_secrets(struct proxy *proxy, const struct secret_list *of_tenant,
                       const struct secret_list *of_profile, const char *authority_seed)
{
    ASSERT_ON_LOOP();
    proxy->tenant_secrets = of_tenant;
    proxy->profile_secrets = of_profile;
    mem_set(&proxy->authority_seed, authority_seed);
}

void proxy_on_disconnect(struct proxy *proxy)
{
    if (!proxy)
        return;
    ASSERT_ON_LOOP();
    proxy->conn = NULL;
    for (struct connection *next, *connection = TAILQ_FIRST(&proxy->connections); connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        connection_close(connection);
    }
}

json_object *proxy_take_denials(struct proxy *proxy)
{
    return proxy ? STEAL(proxy->refusals) : NULL;
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    proxy_on_disconnect(proxy);
    js_cleanup(&proxy->refusals);
    proxy->is_closed = true;
    if (proxy->dialing)
        return;
    free(proxy->rules);
    free(proxy->authority_seed);
    free(proxy);
}
