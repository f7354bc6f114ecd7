#include "worker/sandbox/proxy.h"

#include <poll.h>
#include <sys/queue.h>

#include "lib/fs/fs.h"
#include "lib/net/dial.h"
#include "lib/net/hosts.h"
#include "lib/net/tunnel.h"
#include "worker/sandbox/proxy_request.h"

#define CONNECT_SEC 10
#define MAX_REFUSALS 8

/* The guest closes a tunnel slightly before this side learns of it, so allow some slack. */
#define MAX_PASSAGES (2 * (size_t)MAX_TUNNELS)

struct passage {
    TAILQ_ENTRY(passage) link;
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
    TAILQ_HEAD(, passage) passages;
    size_t count;
    size_t dialing; /* includes abandoned connections */
    bool is_closed; /* by proxy_free; the last dial then frees it */
    json_object *refusals;
};

static void passage_free(struct passage *passage)
{
    fd_close(&passage->fd);
    buf_free(&passage->request.head);
    free(passage->err);
    free(passage);
}

static void end(struct passage *passage)
{
    struct proxy *proxy = passage->proxy;
    watch_free(passage->readable);
    watch_free(passage->writable);
    tunnel_close(&passage->tunnel, proxy->conn ? conn_output(proxy->conn) : NULL);
    TAILQ_REMOVE(&proxy->passages, passage, link);
    proxy->count--;
    if (passage->state == DIALING)
        passage->state = ABANDONED;
    else
        passage_free(passage);
}

static void say(struct passage *passage, const char *text)
{
    struct bytes data = bytes_of(text);
    frame_write(conn_output(passage->proxy->conn), FRAME_DATA, passage->tunnel.stream, data);
    passage->tunnel.credit -= data.len;
}

/* Puts the reason in both the status line and the body, since clients often show only one. */
static void refuse(struct passage *passage, int status, const char *why)
{
    struct proxy *proxy = passage->proxy;
    AUTO_FREE char *answer =
        mem_printf("HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: text/plain\r\n"
                   "Content-Length: %zu\r\n\r\n%s\n",
                   status, why, bytes_of(why).len + 1, why);
    say(passage, answer);
    end(passage);
    if (status != 403)
        return;
    if (!proxy->refusals)
        proxy->refusals = json_object_new_array();
    if (js_len(proxy->refusals) < MAX_REFUSALS && !js_contains(proxy->refusals, why))
        js_push_str(proxy->refusals, why);
}

static void pump(void *arg)
{
    struct passage *passage = arg;
    if (!tunnel_pump(&passage->tunnel, conn_output(passage->proxy->conn))) {
        end(passage);
        return;
    }
    short awaits = tunnel_awaits(&passage->tunnel);
    (awaits & POLLIN ? watch_start : watch_stop)(passage->readable);
    (awaits & POLLOUT ? watch_start : watch_stop)(passage->writable);
}

static void open_passage(struct passage *passage)
{
    struct tunnel *tunnel = &passage->tunnel;
    struct buf *head = &passage->request.head;
    buf_consume(&tunnel->unwritten, passage->request.len);
    buf_add(head, buf_text(&tunnel->unwritten), tunnel->unwritten.len);
    buf_free(&tunnel->unwritten);
    tunnel->unwritten = *head;
    *head = (struct buf){0};

    tunnel->fd = fd_steal(&passage->fd);
    passage->state = OPEN;
    passage->readable = watch_readable(passage->proxy->dialer->loop, tunnel->fd, pump, passage);
    passage->writable = watch_writable(passage->proxy->dialer->loop, tunnel->fd, pump, passage);
    /* The server may not echo Connection: close, and the client would then reuse the connection. */
    if (passage->request.is_connect)
        say(passage, "HTTP/1.1 200 Connection established\r\n\r\n");
    else
        tunnel->second_line = "Connection: close\r\n";
    pump(passage);
}

static bool is_allowed(const void *rules, const struct sockaddr *address)
{
    return hosts_allow_address(rules, address);
}

static void dial(void *arg)
{
    struct passage *passage = arg;
    passage->err = mem_alloc(sizeof *passage->err);
    passage->fd = dial_tcp_if(passage->request.host, passage->request.port, CONNECT_SEC, is_allowed,
                              passage->proxy->rules, passage->err);
}

static void refuse_dial(struct passage *passage)
{
    const char *host = passage->request.host;
    bool is_denied = passage->err->code == ERROR_URL_NOT_ALLOWED;
    AUTO_FREE char *why =
        is_denied ? mem_printf("boxfleet denied the host %s: its address is a "
                               "private one that network.allow does not list",
                               host)
                  : mem_printf("boxfleet could not reach %s: %s", host, passage->err->message);
    passage->state = WAITING;
    refuse(passage, is_denied ? 403 : 502, why);
}

static void dial_next(struct proxy *proxy);

static void on_dialed(void *arg)
{
    struct passage *passage = arg;
    struct proxy *proxy = passage->proxy;
    proxy->dialer->busy--;
    proxy->dialing--;
    if (passage->state == ABANDONED)
        passage_free(passage);
    else if (passage->fd >= 0)
        open_passage(passage);
    else
        refuse_dial(passage);
    dial_next(proxy);
    if (proxy->is_closed)
        proxy_free(proxy);
}

static void dial_next(struct proxy *proxy)
{
    struct passage *passage;
    TAILQ_FOREACH (passage, &proxy->passages, link) {
        if (passage->state != WAITING || proxy->dialing >= DIALS_EACH)
            continue;
        passage->state = DIALING;
        proxy->dialing++;
        proxy->dialer->busy++;
        pool_run(proxy->dialer->pool, dial, on_dialed, passage);
    }
}

/* A denied name is never resolved, since a DNS query could exfiltrate data. */
static void read_request(struct passage *passage)
{
    struct proxy_request *request = &passage->request;
    enum proxy_verdict verdict = proxy_request_read(request, buf_bytes(&passage->tunnel.unwritten));
    if (verdict == PROXY_PARTIAL && !passage->tunnel.is_shut)
        return;
    if (verdict != PROXY_WHOLE) {
        refuse(passage, 400,
               "boxfleet's proxy takes CONNECT HOST:PORT, or a request for an http URL");
    } else if (!hosts_allow_name(passage->proxy->rules, request->host)) {
        AUTO_FREE char *why = mem_printf(
            "boxfleet denied the host %s: it is not in the profile's network.allow", request->host);
        refuse(passage, 403, why);
    } else {
        passage->state = WAITING;
        dial_next(passage->proxy);
    }
}

static void begin(struct proxy *proxy, uint32_t stream)
{
    struct passage *passage = mem_alloc(sizeof *passage);
    *passage = (struct passage){.proxy = proxy, .tunnel = tunnel_of(stream, -1), .fd = -1};
    TAILQ_INSERT_TAIL(&proxy->passages, passage, link);
    if (++proxy->count > MAX_PASSAGES)
        refuse(passage, 503, "boxfleet's proxy has too many connections from this sandbox");
}

bool proxy_on_frame(struct proxy *proxy, struct conn *conn, const struct frame *frame)
{
    ASSERT_ON_LOOP();
    proxy->conn = conn;
    struct passage *passage;
    TAILQ_FOREACH (passage, &proxy->passages, link)
        if (passage->tunnel.stream == frame->stream)
            break;
    if (!passage && frame->type == FRAME_TUNNEL)
        begin(proxy, frame->stream);
    if (!passage) /* any other frame was in flight when its tunnel closed */
        return true;

    if (!tunnel_take(&passage->tunnel, frame))
        return false;
    if (passage->state == OPEN)
        pump(passage);
    else if (passage->tunnel.is_orphan)
        end(passage);
    else if (passage->state == READING)
        read_request(passage);
    return true;
}

struct proxy *proxy_new(struct dialer *dialer, const char *rules)
{
    struct proxy *proxy = mem_alloc(sizeof *proxy);
    proxy->dialer = dialer;
    proxy->rules = rules;
    TAILQ_INIT(&proxy->passages);
    return proxy;
}

void proxy_on_cut(struct proxy *proxy)
{
    if (!proxy)
        return;
    ASSERT_ON_LOOP();
    proxy->conn = NULL;
    for (struct passage *next, *passage = TAILQ_FIRST(&proxy->passages); passage; passage = next) {
        next = TAILQ_NEXT(passage, link);
        end(passage);
    }
}

json_object *proxy_take_refusals(struct proxy *proxy)
{
    return proxy ? STEAL(proxy->refusals) : NULL;
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    proxy_on_cut(proxy);
    js_cleanup(&proxy->refusals);
    proxy->is_closed = true;
    if (!proxy->dialing)
        free(proxy);
}
