#include "guest/transport/proxy.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/transport/connection.h"
#include "lib/fs/fs.h"
#include "lib/net/tunnel.h"

/* The same in each sandbox, so that an address that a program has saved stays right. It is above
 * the kernel's ephemeral ports. */
#define USUAL_PORT 61080

static int listener = -1;
static uint16_t port;
static char host_name[HOST_NAME_MAX + 2];
static struct tunnel tunnels[MAX_TUNNELS];
static size_t count;
static uint32_t last_number;

static bool bind_to(int fd, uint16_t wanted)
{
    struct sockaddr_in at = {AF_INET, htons(wanted), {htonl(INADDR_LOOPBACK)}};
    return bind(fd, (struct sockaddr *)&at, sizeof at) == 0;
}

unsigned proxy_port(void)
{
    return port;
}

const char *proxy_host_name(void)
{
    return *host_name ? host_name : "localhost";
}

void proxy_start(void)
{
    static const char *const proxies[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    if (listener >= 0)
        return;
    struct sockaddr_in at = {0};
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || !(bind_to(fd, USUAL_PORT) || bind_to(fd, 0)) || listen(fd, 256) != 0 ||
        getsockname(fd, (struct sockaddr *)&at, &(socklen_t){sizeof at}) != 0) {
        fprintf(stderr, "boxfleet-guest: the proxy needs a loopback interface: %s\n",
                strerror(errno));
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    listener = fd_steal(&fd);
    port = ntohs(at.sin_port);
    AUTO_FREE char *url = mem_printf("http://127.0.0.1:%u", port);
    for (size_t i = 0; i < COUNT_OF(proxies); i++)
        setenv(proxies[i], url, 1);
    gethostname(host_name, sizeof host_name - 1);
    AUTO_FREE char *direct = mem_printf("localhost,127.0.0.1,::1,0.0.0.0,%s", proxy_host_name());
    setenv("no_proxy", direct, 1);
    setenv("NO_PROXY", direct, 1);
}

static void close_tunnel(size_t index, struct buf *out)
{
    tunnel_close(&tunnels[index], out);
    tunnels[index] = tunnels[--count];
}

void proxy_on_frame(const struct frame *frame)
{
    for (size_t i = 0; i < count; i++)
        if (tunnels[i].stream == frame->stream &&
            !(tunnel_on_frame(&tunnels[i], frame) && tunnel_pump(&tunnels[i], connection_output())))
            close_tunnel(i, connection_output());
}

void proxy_on_disconnect(void)
{
    while (count)
        close_tunnel(0, NULL);
}

/* While there is no worker, or no room, connections wait in the listener's queue. */
void proxy_watch(struct poller *poller)
{
    if (count < MAX_TUNNELS && connection_has_room())
        poller_add(poller, listener, POLLIN);
    for (size_t i = 0; i < count; i++)
        if (tunnel_poll_events(&tunnels[i]))
            poller_add(poller, tunnels[i].fd, tunnel_poll_events(&tunnels[i]));
}

void proxy_serve(const struct poller *poller)
{
    for (size_t i = count; i-- > 0;)
        if (poller_is_ready(poller, tunnels[i].fd) &&
            !tunnel_pump(&tunnels[i], connection_output()))
            close_tunnel(i, connection_output());
    /* Clients keep connections that their server has closed in a pool, without looking at them. */
    for (size_t i = count; count == MAX_TUNNELS && i-- > 0;)
        if (tunnels[i].has_written_all)
            close_tunnel(i, connection_output());
    int fd = poller_is_ready(poller, listener) && connection_has_room()
                 ? accept4(listener, NULL, NULL, SOCK_CLOEXEC)
                 : -1;
    if (fd < 0)
        return;
    uint32_t stream = TUNNEL_BIT | (++last_number & ~PORT_BITS);
    tunnels[count++] = tunnel_of(stream, fd);
    frame_write(connection_output(), FRAME_TUNNEL, stream, bytes_of(""));
}
