#include "guest/transport/ports.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "guest/transport/connection.h"
#include "guest/transport/proxy.h"
#include "lib/fs/fs.h"
#include "lib/net/tunnel.h"

struct port_tunnel {
    struct tunnel tunnel;
    uint16_t port;
    enum { CONNECTING_IPV4, CONNECTING_IPV6, CONNECTED } state;
};

static struct port_tunnel tunnels[MAX_PORT_TUNNELS];
static size_t count;

static void close_tunnel(size_t index, struct buf *out)
{
    tunnel_close(&tunnels[index].tunnel, out);
    tunnels[index] = tunnels[--count];
}

/* Begins to connect, or tells how far that has come. Returns 0 or an errno. */
static int try_connect(struct port_tunnel *self)
{
    struct sockaddr_in ipv4 = {AF_INET, htons(self->port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 ipv6 = {AF_INET6, htons(self->port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    bool is_ipv4 = self->state == CONNECTING_IPV4;
    int *fd = &self->tunnel.fd;
    if (*fd < 0) {
        *fd = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    int failed = is_ipv4 ? connect(*fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                         : connect(*fd, (struct sockaddr *)&ipv6, sizeof ipv6);
    return failed ? errno : 0;
}

/* A server that listens on `localhost` may have either address. False once it has ended. */
static bool advance(struct port_tunnel *self)
{
    while (self->state != CONNECTED) {
        int failure = try_connect(self);
        if (failure == EINPROGRESS || failure == EALREADY)
            return !self->tunnel.is_orphan;
        if (failure && self->state == CONNECTING_IPV6)
            return false;
        if (failure)
            fd_close(&self->tunnel.fd);
        else
            frame_write(connection_output(), FRAME_TUNNEL, self->tunnel.stream, bytes_of(""));
        self->state = failure ? CONNECTING_IPV6 : CONNECTED;
    }
    return tunnel_pump(&self->tunnel, connection_output());
}

/* A tunnel to the proxy would lend the sandbox's network to whoever has the URL. */
static void open_tunnel(const struct frame *frame)
{
    uint16_t port = frame_port(frame);
    /* The worker does not count those that it has closed, whose server has yet to read the rest. */
    for (size_t i = count; count == MAX_PORT_TUNNELS && i-- > 0;)
        if (tunnels[i].tunnel.is_orphan)
            close_tunnel(i, NULL);
    if (count == MAX_PORT_TUNNELS || port == proxy_port()) {
        frame_write(connection_output(), FRAME_CANCEL, frame->stream, bytes_of(""));
        return;
    }
    tunnels[count++] = (struct port_tunnel){tunnel_of(frame->stream, -1), port};
    if (!advance(&tunnels[count - 1]))
        close_tunnel(count - 1, connection_output());
}

void ports_on_frame(const struct frame *frame)
{
    if (frame->type == FRAME_TUNNEL) {
        open_tunnel(frame);
        return;
    }
    for (size_t i = 0; i < count; i++)
        if (tunnels[i].tunnel.stream == frame->stream &&
            !(tunnel_on_frame(&tunnels[i].tunnel, frame) && advance(&tunnels[i])))
            close_tunnel(i, connection_output());
}

void ports_on_disconnect(void)
{
    while (count)
        close_tunnel(0, NULL);
}

void ports_watch(struct poller *poller)
{
    for (const struct port_tunnel *self = tunnels; self < tunnels + count; self++) {
        short events = self->state == CONNECTED ? tunnel_poll_events(&self->tunnel) : POLLOUT;
        if (events)
            poller_add(poller, self->tunnel.fd, events);
    }
}

void ports_serve(const struct poller *poller)
{
    for (size_t i = count; i-- > 0;)
        if (poller_is_ready(poller, tunnels[i].tunnel.fd) && !advance(&tunnels[i]))
            close_tunnel(i, connection_output());
}
