/* The HTTP server, through a socket. A handler gets a head that it can pass on safely, and a body
 * of the length that it was told. Each request ends once, however the client leaves.
 *
 * The first byte chooses how the input is split, and how requests are answered. */
#include <signal.h>

#include "lib/httpd/httpd.h"
#include "lib/util/text.h"
#include "tests/fuzz/client.h"
#include "tests/fuzz/fuzz.h"

enum mode { REPLY_AT_ONCE, COLLECT, PAUSE_AND_STREAM, REPLY_EARLY, ABORT, NEVER, UPGRADE, MODES };

struct handler {
    struct httpd_request *request;
    struct watch *resume;
    struct buf body;
};

static struct loop *loop;
static enum mode mode;
static int64_t open_requests;
static int64_t unsent_bytes;

static void count_unsent(void *arg, int64_t change)
{
    (void)arg;
    unsent_bytes += change;
    assert(unsent_bytes >= 0);
}

static void on_finish(void *arg)
{
    struct handler *handler = arg;
    watch_free(STEAL(handler->resume));
}

static void on_done(void *arg)
{
    struct handler *handler = arg;
    buf_free(&handler->body);
    free(handler);
    open_requests--;
}

static void resume(void *arg)
{
    httpd_read(((struct handler *)arg)->request);
}

static void on_body(void *arg, struct bytes data)
{
    struct handler *handler = arg;
    int64_t length = httpd_length(handler->request);
    buf_add(&handler->body, data.data, data.len);
    assert(length == HTTPD_UNKNOWN_LENGTH || (int64_t)handler->body.len <= length);
    if (mode == REPLY_EARLY) {
        httpd_reply(handler->request, HTTP_CONTENT_TOO_LARGE, TYPE_TEXT, data);
    } else if (mode == ABORT) {
        httpd_abort(handler->request);
    } else if (mode == PAUSE_AND_STREAM) {
        httpd_pause(handler->request);
        watch_after(handler->resume, 0);
    }
}

static void on_body_end(void *arg)
{
    struct handler *handler = arg;
    struct httpd_request *request = handler->request;
    int64_t length = httpd_length(request);
    assert(length == HTTPD_UNKNOWN_LENGTH || (int64_t)handler->body.len == length);
    if (mode != PAUSE_AND_STREAM) {
        httpd_reply(request, HTTP_OK, TYPE_TEXT, buf_bytes(&handler->body));
        return;
    }
    httpd_begin(request, HTTP_OK, TYPE_TEXT, length);
    httpd_write(request, buf_bytes(&handler->body));
    httpd_end(request);
}

static void on_close(void *arg)
{
    httpd_abort(((struct handler *)arg)->request);
}

static void on_upgrade(void *arg, int fd, struct bytes input)
{
    (void)fd, (void)input;
    httpd_end(((struct handler *)arg)->request);
}

static void check_head(const struct httpd_request *request)
{
    assert(*httpd_method(request) && !strpbrk(httpd_method(request), " \t\r\n"));
    assert(*httpd_target(request) == '/' && !strpbrk(httpd_target(request), " \t\r\n"));
    assert(*httpd_path(request) == '/');
    int hosts = 0;
    int lengths = 0;
    HEADERS_EACH (name, httpd_headers(request)) {
        assert(*name && !strpbrk(name, ": \t\r\n") && !strpbrk(headers_next(name), "\r\n"));
        hosts += !strcasecmp(name, "Host");
        lengths += !strcasecmp(name, "Content-Length") || !strcasecmp(name, "Transfer-Encoding");
    }
    assert(hosts <= 1 && lengths <= 1);
}

/* A parameter comes only from the query, and from one pair of it. */
static void check_query(const struct httpd_request *request)
{
    const char *query = strchr(httpd_target(request), '?');
    AUTO_FREE char *value = httpd_parameter(request, "a");
    if (!*value)
        return;
    assert(query && (text_starts(query, "?a=") || strstr(query, "&a=")));
    assert(strlen(value) < strlen(query));
    assert(strchr(query, '%') || !strpbrk(value, "&+"));
}

static void on_request(void *arg, struct httpd_request *request)
{
    (void)arg;
    static const struct httpd_tracker tracker = {count_unsent, on_finish, on_done};
    static const struct httpd_events events = {.on_body = on_body,
                                               .on_body_end = on_body_end,
                                               .on_close = on_close,
                                               .on_upgrade = on_upgrade};
    check_head(request);
    check_query(request);
    struct handler *handler = mem_alloc(sizeof *handler);
    *handler = (struct handler){request, watch_timer(loop, resume, handler)};
    open_requests++;
    httpd_track(request, &tracker, handler);
    httpd_set_events(request, &events, handler);
    httpd_add_header(request, "X-Path", httpd_path(request));
    if (mode == REPLY_AT_ONCE) {
        httpd_reply(request, HTTP_UNAUTHORIZED, TYPE_TEXT, bytes_of("no"));
    } else if (mode == UPGRADE && !httpd_length(request)) {
        httpd_add_header(request, "Upgrade", "other");
        httpd_upgrade(request);
    } else if (mode != NEVER) {
        httpd_read(request);
    }
}

static void refuse(void *arg, struct httpd_request *request, int status, const char *message)
{
    (void)arg;
    httpd_reply(request, status, TYPE_TEXT, bytes_of(message));
}

static struct httpd *open_server(void)
{
    struct httpd_options options = {
        .address = "127.0.0.1:0", .max_connections = 4, .on_request = on_request, .refuse = refuse};
    struct error err;
    signal(SIGPIPE, SIG_IGN);
    loop = loop_new();
    struct httpd *httpd = httpd_open(loop, &options, &err);
    assert(httpd);
    return httpd;
}

void fuzz(struct bytes input)
{
    static struct httpd *httpd;
    httpd = httpd ? httpd : open_server();
    if (!input.len)
        return;
    unsigned choice = (unsigned char)*input.data;
    mode = choice % 8 % MODES;
    AUTO_BUF struct buf replies = {0};
    int fd = client_connect(httpd_address(httpd));
    client_exchange(loop, fd, bytes_after(input, 1), input.len / (1 + choice / 8 % 8) + 1,
                    &replies);
    client_reset(fd);
    do
        client_run_loop(loop);
    while (open_requests || httpd_connection_count(httpd));
    assert(!unsent_bytes);
    assert(!replies.len || text_starts(buf_text(&replies), "HTTP/1."));
}
