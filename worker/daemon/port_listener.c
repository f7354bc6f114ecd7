#include "worker/daemon/port_listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/net/acceptor.h"
#include "lib/net/listen.h"
#include "lib/util/map.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define MAX_HANDSHAKES 256
#define HANDSHAKE_MS 5000

struct handshake {
    TAILQ_ENTRY(handshake) link;
    struct port_listener *listener;
    int fd;
    char nonce[NONCE_DIGITS + 1];
    struct buf input;
    struct watch *readable;
    struct watch *timer;
};

/* Of a tenant that has tunnels. */
struct tenant_tunnels {
    struct port_listener *listener;
    char *tenant;
    size_t count;
};

struct port_listener {
    struct loop *loop;
    struct sessions *sessions;
    int fd;
    char *address;
    struct acceptor *acceptor;
    TAILQ_HEAD(, handshake) handshakes; /* oldest first */
    size_t handshake_count;
    struct map by_tenant;
    size_t tunnel_count;
};

static void handshake_free(void *arg)
{
    struct handshake *handshake = arg;
    TAILQ_REMOVE(&handshake->listener->handshakes, handshake, link);
    handshake->listener->handshake_count--;
    watch_free(handshake->readable);
    watch_free(handshake->timer);
    fd_close(&handshake->fd);
    buf_free(&handshake->input);
    free(handshake);
}

static void uncount_tunnel(void *arg)
{
    struct tenant_tunnels *tunnels = arg;
    tunnels->listener->tunnel_count--;
    if (--tunnels->count)
        return;
    map_remove(&tunnels->listener->by_tenant, tunnels->tenant);
    free(tunnels->tenant);
    free(tunnels);
}

static struct tenant_tunnels *count_tunnel(struct port_listener *listener, const char *session)
{
    AUTO_FREE char *tenant = mem_strndup(session, strcspn(session, ":"));
    struct tenant_tunnels *tunnels = map_get(&listener->by_tenant, tenant);
    if (!tunnels) {
        tunnels = mem_alloc(sizeof *tunnels);
        *tunnels = (struct tenant_tunnels){listener, STEAL(tenant)};
        map_put(&listener->by_tenant, tunnels->tenant, tunnels);
    }
    tunnels->count++;
    listener->tunnel_count++;
    return tunnels;
}

/* Without the proof, the reply does not tell whether the session or the exposure exists. */
static void answer(struct handshake *handshake)
{
    struct port_listener *listener = handshake->listener;
    AUTO_JS json_object *message = js_parse(buf_bytes(&handshake->input));
    struct tunnel_request request = tunnel_request_read(message);
    struct exposure exposure = sessions_find_exposure(listener->sessions, &request);
    watch_stop(handshake->readable);
    struct port_client client = {.fd = fd_steal(&handshake->fd), .port = (uint16_t)request.port};
    if (!exposure.secret || !request.nonce || !exposure_has_port(&exposure, request.port) ||
        !secret_equal(tunnel_request_proof(exposure.secret, handshake->nonce, &request).text,
                      request.proof)) {
        port_client_refuse(&client, TUNNEL_UNKNOWN);
        return;
    }
    struct tenant_tunnels *tunnels = count_tunnel(listener, request.session);
    snprintf(client.exposure, sizeof client.exposure, "%s", request.exposure);
    client.proof = tunnel_reply_proof(exposure.secret, request.nonce);
    client.on_end = uncount_tunnel;
    client.arg = tunnels;
    if (listener->tunnel_count > MAX_WORKER_TUNNELS || tunnels->count > MAX_WORKER_TUNNELS / 2)
        port_client_refuse(&client, TUNNEL_BUSY);
    else
        sessions_open_tunnel(listener->sessions, &request, &client);
}

static void on_readable(void *arg)
{
    struct handshake *handshake = arg;
    struct buf *input = &handshake->input;
    size_t room = MAX_HANDSHAKE_LINE - input->len;
    ssize_t len = recv(handshake->fd, buf_reserve(input, room), room, 0);
    if (len < 0 && errno == EAGAIN)
        return;
    buf_commit(input, (size_t)MAX(len, 0));
    if (len > 0 && input->data[input->len - 1] == '\n')
        answer(handshake);
    else if (len > 0 && input->len < MAX_HANDSHAKE_LINE)
        return;
    handshake_free(handshake);
}

static void begin_handshake(void *arg, int fd)
{
    struct port_listener *listener = arg;
    if (listener->handshake_count == MAX_HANDSHAKES)
        handshake_free(TAILQ_FIRST(&listener->handshakes));
    struct handshake *handshake = mem_alloc(sizeof *handshake);
    *handshake =
        (struct handshake){.listener = listener,
                           .fd = fd,
                           .readable = watch_readable(listener->loop, fd, on_readable, handshake),
                           .timer = watch_timer(listener->loop, handshake_free, handshake)};
    TAILQ_INSERT_TAIL(&listener->handshakes, handshake, link);
    listener->handshake_count++;
    AUTO_FREE char *line =
        mem_printf("%s\n", token_make(handshake->nonce, sizeof handshake->nonce));
    send(fd, line, strlen(line), MSG_NOSIGNAL);
    watch_start(handshake->readable);
    watch_after(handshake->timer, HANDSHAKE_MS);
}

static int listen_for_gateways(const struct config *config, struct error *err)
{
    AUTO_FD int fd = listen_on(config->tunnel_listen, err);
    if (fd < 0) {
        error_prefix(err, "tunnel_listen");
        return -1;
    }
    AUTO_FREE char *address = listen_address(fd);
    if (!text_starts(address, "0.0.0.0:") && !text_starts(address, "[::]:"))
        return fd_steal(&fd);
    error_set(err, ERROR_SYSTEM,
              "tunnel_listen must name one address of this host, at which gateways reach it");
    return -1;
}

struct port_listener *port_listener_new(const struct services *services, struct sessions *sessions,
                                        struct error *err)
{
    int fd = listen_for_gateways(services->config, err);
    if (fd < 0)
        return NULL;
    socket_keep_alive(fd); /* accepted sockets inherit it */
    struct port_listener *listener = mem_alloc(sizeof *listener);
    *listener = (struct port_listener){
        .loop = services->loop,
        .sessions = sessions,
        .fd = fd,
        .address = listen_address(fd),
        .acceptor = acceptor_new(services->loop, fd, begin_handshake, listener)};
    TAILQ_INIT(&listener->handshakes);
    return listener;
}

const char *port_listener_address(const struct port_listener *listener)
{
    return listener->address;
}

void port_listener_free(struct port_listener *listener)
{
    if (!listener)
        return;
    for (struct handshake *next, *each = TAILQ_FIRST(&listener->handshakes); each; each = next) {
        next = TAILQ_NEXT(each, link);
        handshake_free(each);
    }
    acceptor_free(listener->acceptor);
    fd_close(&listener->fd);
    map_free(&listener->by_tenant);
    free(listener->address);
    free(listener);
}
