#include "worker/sandbox/port_tunnels.h"

#include <poll.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "lib/fs/fs.h"
#include "lib/net/listen.h"
#include "lib/net/tunnel.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define CONNECT_MS 10000 /* a server whose queue is full does not refuse */

struct port_tunnel {
    LIST_ENTRY(port_tunnel) link;
    struct port_tunnels *all;
    struct port_client client;
    struct tunnel tunnel; /* has the client's socket once the guest has connected */
    struct watch *timer;
    struct watch *readable;
    struct watch *writable;
};

struct port_tunnels {
    struct loop *loop;
    struct conn *conn; /* NULL once it is closed */
    LIST_HEAD(, port_tunnel) list;
    size_t count;
    uint32_t last_number;
    size_t late_bytes; /* what may have been in flight when its tunnel closed */
};

/* The socket's buffer is empty, so the line fits. */
static void send_reply(const struct port_client *client, const char *status)
{
    AUTO_JS json_object *reply =
        tunnel_reply_write(&(struct tunnel_reply){.status = status, .proof = client->proof.text});
    AUTO_FREE char *line = mem_printf("%s\n", js_text(reply).data);
    send(client->fd, line, bytes_of(line).len, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void end_client(struct port_client *client)
{
    fd_close(&client->fd);
    if (client->on_end)
        client->on_end(client->arg);
}

void port_client_refuse(struct port_client *client, const char *status)
{
    send_reply(client, status);
    end_client(client);
}

/* A client that has had no reply gets `status`. */
static void close_tunnel(struct port_tunnel *self, const char *status)
{
    struct port_tunnels *all = self->all;
    watch_free(self->timer);
    watch_free(self->readable);
    watch_free(self->writable);
    if (self->client.fd >= 0)
        send_reply(&self->client, status);
    else if (self->tunnel.has_written_all)
        socket_reset_on_close(self->tunnel.fd, false);
    all->late_bytes = MIN(all->late_bytes + 2 * PORT_WINDOW, MAX_PORTS_UNSENT);
    tunnel_close(&self->tunnel, all->conn ? conn_output(all->conn) : NULL);
    end_client(&self->client);
    LIST_REMOVE(self, link);
    all->count--;
    free(self);
}

static void pump(void *arg)
{
    struct port_tunnel *self = arg;
    *self->client.traffic_ms = clock_ms();
    if (!tunnel_pump(&self->tunnel, conn_output(self->all->conn))) {
        close_tunnel(self, NULL);
        return;
    }
    short awaits = tunnel_poll_events(&self->tunnel);
    (awaits & POLLIN ? watch_start : watch_stop)(self->readable);
    (awaits & POLLOUT ? watch_start : watch_stop)(self->writable);
}

static void on_connected(struct port_tunnel *self)
{
    watch_stop(self->timer);
    send_reply(&self->client, TUNNEL_OPEN);
    self->tunnel.fd = fd_steal(&self->client.fd);
    /* The gateway takes an orderly close as the end of a response. So until that has come, a close
     * resets the connection, as this process's death then does too. */
    socket_reset_on_close(self->tunnel.fd, true);
    self->readable = watch_readable(self->all->loop, self->tunnel.fd, pump, self);
    self->writable = watch_writable(self->all->loop, self->tunnel.fd, pump, self);
    watch_start(self->readable);
}

static void on_timeout(void *self)
{
    close_tunnel(self, TUNNEL_BUSY);
}

#define EACH_TUNNEL(self, all)                                                                     \
    for (struct port_tunnel *self = LIST_FIRST(&(all)->list), *next;                               \
         (self) && (next = LIST_NEXT(self, link), true); (self) = next)

/* A socket that waits for the guest is not watched, so its reset may have gone unnoticed. */
static void close_reset_tunnels(struct port_tunnels *all)
{
    EACH_TUNNEL (self, all) {
        struct pollfd state = {self->tunnel.fd};
        if (poll(&state, 1, 0) > 0 && state.revents & POLLERR)
            close_tunnel(self, NULL);
    }
}

void port_tunnels_open(struct port_tunnels *all, struct port_client *client)
{
    ASSERT_ON_LOOP();
    if (all->count == MAX_PORT_TUNNELS)
        close_reset_tunnels(all);
    if (all->count == MAX_PORT_TUNNELS || conn_unsent(all->conn) > MAX_PORTS_UNSENT / 4) {
        port_client_refuse(client, TUNNEL_BUSY);
        return;
    }
    struct port_tunnel *self = mem_alloc(sizeof *self);
    uint32_t stream = PORT_BITS | (++all->last_number & ~PORT_BITS);
    *self = (struct port_tunnel){.all = all,
                                 .client = *client,
                                 .tunnel = tunnel_of(stream, -1),
                                 .timer = watch_timer(all->loop, on_timeout, self)};
    LIST_INSERT_HEAD(&all->list, self, link);
    all->count++;
    watch_after(self->timer, CONNECT_MS);
    frame_write_port(conn_output(all->conn), stream, client->port);
}

static enum frame_effect on_frame(struct port_tunnel *self, const struct frame *frame)
{
    if (self->tunnel.fd < 0 && frame->type == FRAME_TUNNEL) {
        on_connected(self);
        return FRAME_USED;
    }
    if (self->tunnel.fd < 0 && frame->type == FRAME_CANCEL) {
        close_tunnel(self, TUNNEL_REFUSED);
        return FRAME_USED;
    }
    bool is_empty = frame->type == FRAME_CREDIT ? !frame_credit(frame) : !frame->payload.len;
    bool is_useless =
        is_empty && (frame->type == FRAME_CREDIT || frame->type == FRAME_DATA ||
                     self->tunnel.is_orphan || (frame->type == FRAME_SHUT && self->tunnel.is_shut));
    if (self->tunnel.fd < 0 || !tunnel_on_frame(&self->tunnel, frame))
        return FRAME_VIOLATES;
    pump(self);
    return is_useless ? FRAME_USELESS : FRAME_USED;
}

enum frame_effect port_tunnels_on_frame(struct port_tunnels *all, const struct frame *frame)
{
    ASSERT_ON_LOOP();
    struct port_tunnel *self;
    LIST_FOREACH (self, &all->list, link)
        if (self->tunnel.stream == frame->stream)
            return on_frame(self, frame);
    size_t len = FRAME_HEADER_SIZE + frame->payload.len;
    if (len > all->late_bytes)
        return FRAME_USELESS;
    all->late_bytes -= len;
    return FRAME_USED;
}

struct port_tunnels *port_tunnels_new(struct loop *loop, struct conn *conn)
{
    struct port_tunnels *all = mem_alloc(sizeof *all);
    *all = (struct port_tunnels){.loop = loop, .conn = conn};
    return all;
}

void port_tunnels_close(struct port_tunnels *all, const char *exposure)
{
    if (!all)
        return;
    EACH_TUNNEL (self, all)
        if (text_equal(self->client.exposure, exposure))
            close_tunnel(self, TUNNEL_UNKNOWN);
}

void port_tunnels_free(struct port_tunnels *all)
{
    if (!all)
        return;
    all->conn = NULL;
    EACH_TUNNEL (self, all)
        close_tunnel(self, TUNNEL_DETACHED);
    free(all);
}
