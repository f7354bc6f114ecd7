#include "worker/sandbox/proxy.h"

#include <poll.h>
#include <sys/queue.h>

#include "lib/fs/fs.h"
#include "lib/net/connect.h"
#include "lib/net/hosts.h"
#include "lib/net/tunnel.h"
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
    int fd;
    struct error *err;
};

struct proxy {
    struct dialer *dialer;
    const char *rules;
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

/* Puts the reason in both the status line and the body, since clients often show only one. */
static void refuse(struct connection *connection, int status, const char *why)
{
    struct proxy *proxy = connection->proxy;
    AUTO_FREE char *answer =
        mem_printf("HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: text/plain\r\n"
                   "Content-Length: %zu\r\n\r\n%s\n",
                   status, why, bytes_of(why).len + 1, why);
    send_text(connection, answer);
    connection_close(connection);
    if (status != 403)
        return;
    if (!proxy->refusals)
        proxy->refusals = json_object_new_array();
    if (js_len(proxy->refusals) < MAX_REFUSALS && !js_contains(proxy->refusals, why))
        js_push_str(proxy->refusals, why);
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
}

static void refuse_dial(struct connection *connection)
{
    const char *host = connection->request.host;
    bool is_denied = connection->err->code == ERROR_URL_NOT_ALLOWED;
    AUTO_FREE char *why =
        is_denied ? mem_printf("boxfleet denied the host %s: its address is a "
                               "private one that network.allow does not list",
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
        AUTO_FREE char *why = mem_printf(
            "boxfleet denied the host %s: it is not in the profile's network.allow", request->host);
        refuse(connection, 403, why);
    } else {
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
    proxy->rules = rules;
    TAILQ_INIT(&proxy->connections);
    return proxy;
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
    if (!proxy->dialing)
        free(proxy);
}
