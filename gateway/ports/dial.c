#include "gateway/ports/dial.h"

#include <event2/util.h>
#include <netinet/tcp.h>
#include <string.h>

#include "lib/net/listen.h"
#include "lib/net/tls.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define GREETING_MS 3000
#define TLS_MS 10000
#define REPLY_MS 12000 /* longer than the worker waits for the guest */

struct dial {
    struct transport transport;
    struct watch *readable;
    struct watch *timer;
    char *secret;
    json_object *request; /* NULL once it is sent */
    char nonce[NONCE_DIGITS + 1];
    struct ssl_ctx_st *tls; /* or NULL */
    dial_fn *fn;
    void *arg;
};

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    watch_free(dial->readable);
    watch_free(dial->timer);
    socket_reset_on_close(dial->transport.fd, true);
    transport_close(&dial->transport);
    json_object_put(dial->request);
    free(dial->secret);
    free(dial);
}

static void end(struct dial *dial, const char *status)
{
    dial_fn *fn = dial->fn;
    void *arg = dial->arg;
    AUTO_TRANSPORT struct transport tunnel = dial->transport;
    dial->transport = (struct transport){.fd = -1};
    dial_cancel(dial);
    fn(arg, status, &tunnel);
}

static void on_timeout(void *arg)
{
    struct dial *dial = arg;
    end(dial, dial->transport.tls ? DIAL_NOT_HTTPS : TUNNEL_DETACHED);
}

/* A client's messages fit the socket's buffer, so it only ever waits to read. */
static void advance_tls(struct dial *dial)
{
    struct io_result step = tls_connect(&dial->transport, dial->tls, "localhost");
    if (step.end || dial->transport.raw_input.len)
        end(dial, DIAL_NOT_HTTPS);
    else if (!step.wants)
        end(dial, TUNNEL_OPEN);
}

/* The socket's buffer is empty, so the line fits. */
static void on_greeting(struct dial *dial, const char *worker_nonce)
{
    AUTO_JS json_object *message = STEAL(dial->request);
    struct tunnel_request request = tunnel_request_read(message);
    js_set_str(message, "proof", tunnel_request_proof(dial->secret, worker_nonce, &request).text);
    AUTO_FREE char *line = mem_printf("%s\n", js_text(message).data);
    transport_write(&dial->transport, bytes_of(line));
    watch_after(dial->timer, REPLY_MS);
}

static void on_reply(struct dial *dial, const char *line)
{
    AUTO_JS json_object *message = js_parse(bytes_of(line));
    struct tunnel_reply reply = tunnel_reply_read(message);
    bool is_proved = secret_equal(tunnel_reply_proof(dial->secret, dial->nonce).text, reply.proof);
    if (is_proved && dial->tls && text_equal(reply.status, TUNNEL_OPEN)) {
        watch_after(dial->timer, TLS_MS);
        advance_tls(dial);
    } else {
        end(dial, is_proved && reply.status ? reply.status : TUNNEL_UNKNOWN);
    }
}

static void on_readable(void *arg)
{
    struct dial *dial = arg;
    if (dial->transport.tls) {
        advance_tls(dial);
        return;
    }
    struct buf *input = &dial->transport.raw_input;
    struct io_result step = transport_read(&dial->transport, input, MAX_HANDSHAKE_LINE);
    const char *line_end = strchr(buf_text(input), '\n');
    if (!line_end) {
        if (step.end || input->len >= MAX_HANDSHAKE_LINE)
            end(dial, TUNNEL_DETACHED);
        return;
    }
    AUTO_FREE char *line = mem_strndup(input->data, (size_t)(line_end - input->data));
    buf_consume(input, strlen(line) + 1);
    if (dial->request)
        on_greeting(dial, line);
    else
        on_reply(dial, line);
}

/* A connect that fails shows as an error of the first read. */
static int begin_connect(const char *address)
{
    struct sockaddr_storage peer;
    int len = sizeof peer;
    if (evutil_parse_sockaddr_port(address, (struct sockaddr *)&peer, &len) != 0)
        return -1;
    int fd = socket(peer.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    socket_keep_alive(fd);
    (void)connect(fd, (struct sockaddr *)&peer, (socklen_t)len);
    return fd;
}

struct dial *dial_start(struct loop *loop, const struct directory_entry *entry,
                        struct tunnel_request request, struct ssl_ctx_st *tls, dial_fn *fn,
                        void *arg)
{
    ASSERT_ON_LOOP();
    struct dial *dial = mem_alloc(sizeof *dial);
    *dial = (struct dial){.transport = {begin_connect(entry->address)},
                          .timer = watch_timer(loop, on_timeout, dial),
                          .secret = mem_strdup(entry->exposure.secret),
                          .tls = tls,
                          .fn = fn,
                          .arg = arg};
    request.session = entry->session;
    request.nonce = token_make(dial->nonce, sizeof dial->nonce);
    dial->request = tunnel_request_write(&request);
    if (dial->transport.fd >= 0) {
        dial->readable = watch_readable(loop, dial->transport.fd, on_readable, dial);
        watch_start(dial->readable);
    }
    watch_after(dial->timer, dial->readable ? GREETING_MS : 0);
    return dial;
}
