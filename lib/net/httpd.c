#include "lib/net/httpd.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#include "lib/fs/fs.h"

#define MAX_CONNECTIONS 64
#define MAX_HEADER_BYTES (32 * KIB)
#define IDLE_SEC 30
#define ACCEPT_RETRY_MS 200

struct httpd {
    struct evhttp *http;
    char *address;
    httpd_fn *fn;
    void *arg;
    struct bufferevent *connections[MAX_CONNECTIONS]; /* oldest first, each with a reference */
    size_t count;
};

/* Releases closed connections, and shuts down the oldest at the limit. evhttp has no limit, and no
 * hook for a connection that closes before a request, but it clears the callbacks of those it
 * frees. */
static void prune_connections(struct httpd *httpd)
{
    size_t kept = 0;
    for (size_t i = 0; i < httpd->count; i++) {
        bufferevent_event_cb on_event;
        bufferevent_getcb(httpd->connections[i], NULL, NULL, &on_event, NULL);
        if (on_event)
            httpd->connections[kept++] = httpd->connections[i];
        else
            bufferevent_decref(httpd->connections[i]);
    }
    httpd->count = kept;
    if (kept < MAX_CONNECTIONS)
        return;
    shutdown(bufferevent_getfd(httpd->connections[0]), SHUT_RDWR);
    bufferevent_decref(httpd->connections[0]);
    memmove(httpd->connections, httpd->connections + 1, --httpd->count * sizeof(void *));
}

static struct bufferevent *on_connection(struct event_base *base, void *arg)
{
    struct httpd *httpd = arg;
    prune_connections(httpd);
    /* Its events live as long as our reference, so the descriptor must too. Otherwise they would
     * apply to the next socket with the same number. */
    struct bufferevent *connection = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection)
        abort();
    bufferevent_setwatermark(connection, EV_READ, 0, 2 * MAX_HEADER_BYTES);
    bufferevent_incref(connection);
    return httpd->connections[httpd->count++] = connection;
}

static void on_request(struct evhttp_request *request, void *arg)
{
    struct httpd *httpd = arg;
    if (evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)) {
        httpd->fn(httpd->arg, request);
        return;
    }
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
    httpd_reply(request, HTTP_BADMETHOD, TYPE_TEXT, bytes_of("this server is read-only\n"));
}

static void resume_accepting(evutil_socket_t fd, short what, void *listener)
{
    (void)fd;
    (void)what;
    evconnlistener_enable(listener);
}

/* Pauses the listener, which would otherwise spin when the process is out of descriptors. */
static void on_accept_failure(struct evconnlistener *listener, void *arg)
{
    (void)arg;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_usec = ACCEPT_RETRY_MS * 1000});
}

static int listen_at(const char *host, const char *port, struct error *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int failure = getaddrinfo(host, port, &hints, &found);
    if (failure) {
        error_set(err, ERROR_SYSTEM, "looking up %s: %s", host, gai_strerror(failure));
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (fd < 0 || bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0) {
        error_system(err, "listening on %s port %s", host, port);
        fd_close(&fd);
    }
    freeaddrinfo(found);
    return fd;
}

static int listen_on(const char *address, struct error *err)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : "";
    if (!*port || port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > UINT16_MAX) {
        error_set(err, ERROR_SYSTEM,
                  "\"listen\" must be HOST:PORT, or :PORT for every address, but is \"%s\"",
                  address);
        return -1;
    }
    if (colon == address) {
        int fd = listen_at("::", port, err);
        return fd >= 0 ? fd : listen_at("0.0.0.0", port, err);
    }
    size_t brackets = *address == '[' && colon[-1] == ']';
    AUTO_FREE char *host =
        mem_strndup(address + brackets, (size_t)(colon - address) - 2 * brackets);
    return listen_at(host, port, err);
}

static char *address_of(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &len) == 0)
        getnameinfo((struct sockaddr *)&address, len, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return strchr(host, ':') ? mem_printf("[%s]:%s", host, port) : mem_printf("%s:%s", host, port);
}

struct httpd *httpd_open(struct loop *loop, const char *address, httpd_fn *fn, void *arg,
                         struct error *err)
{
    ASSERT_ON_LOOP();
    struct error failure;
    int fd = listen_on(address, &failure);
    if (fd < 0) {
        *err = failure;
        return NULL;
    }
    struct httpd *httpd = mem_alloc(sizeof *httpd);
    *httpd = (struct httpd){evhttp_new(loop_base(loop)), address_of(fd), fn, arg};
    struct evconnlistener *listener = evconnlistener_new(
        loop_base(loop), NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!httpd->http || !listener || !evhttp_bind_listener(httpd->http, listener))
        abort();
    evconnlistener_set_error_cb(listener, on_accept_failure);
    evhttp_set_bevcb(httpd->http, on_connection, httpd);
    evhttp_set_gencb(httpd->http, on_request, httpd);
    evhttp_set_timeout(httpd->http, IDLE_SEC);
    evhttp_set_max_headers_size(httpd->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(httpd->http, KIB);
    return httpd;
}

const char *httpd_address(const struct httpd *httpd)
{
    return httpd->address;
}

void httpd_free(struct httpd *httpd)
{
    if (!httpd)
        return;
    ASSERT_ON_LOOP();
    evhttp_free(httpd->http);
    prune_connections(httpd);
    free(httpd->address);
    free(httpd);
}

const char *httpd_path(const struct evhttp_request *request)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    return path ? path : "";
}

const char *httpd_header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

char *httpd_parameter(const struct evhttp_request *request, const char *name)
{
    struct evkeyvalq parameters;
    evhttp_parse_query_str(evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request)),
                           &parameters);
    const char *found = evhttp_find_header(&parameters, name);
    char *value = mem_strdup(found ? found : "");
    evhttp_clear_headers(&parameters);
    return value;
}

void httpd_reply(struct evhttp_request *request, int status, const char *type, struct bytes body)
{
    ASSERT_ON_LOOP();
    static const char *const security_headers[][2] = {
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Content-Security-Policy",
         "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
         "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
         "require-trusted-types-for 'script'"},
    };
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    for (size_t i = 0; i < COUNT_OF(security_headers); i++)
        evhttp_add_header(headers, security_headers[i][0], security_headers[i][1]);
    evhttp_add_header(headers, "Content-Type", type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body.data, body.len);
    evhttp_send_reply(request, status, NULL, NULL);
}
