/* The worker's end of one sandbox's tunnels to its ports. Each joins a gateway's connection to a
 * stream of the channel. Called only on the event loop thread. */
#pragma once

#include <stdatomic.h>

#include "lib/net/conn.h"
#include "lib/net/frame.h"
#include "proto/port.h"

/* The most unsent bytes that they queue on the channel if the guest obeys flow control. */
#define MAX_PORTS_UNSENT (2 * PORT_WINDOW * MAX_PORT_TUNNELS)

struct port_tunnels;

/* A gateway's connection that has proved itself, and awaits the handshake's reply. */
struct port_client {
    int fd;
    uint16_t port;
    char exposure[EXPOSURE_ID_DIGITS + 1];
    struct mac proof;            /* for the reply */
    _Atomic int64_t *traffic_ms; /* is set to clock_ms whenever bytes pass */
    loop_fn *on_end;             /* may be NULL; may be called before port_tunnels_open returns */
    void *arg;
};

/* Sends a reply other than TUNNEL_OPEN, and ends the client. */
void port_client_refuse(struct port_client *client, const char *status);

/* They last as long as the channel's connection. */
struct port_tunnels *port_tunnels_new(struct loop *loop, struct conn *conn);
void port_tunnels_free(struct port_tunnels *all); /* takes NULL */

/* Takes over the client, whom it answers once the guest has connected. */
void port_tunnels_open(struct port_tunnels *all, struct port_client *client);

void port_tunnels_close(struct port_tunnels *all, const char *exposure); /* takes NULL */

enum frame_effect { FRAME_USED, FRAME_USELESS, FRAME_VIOLATES };
enum frame_effect port_tunnels_on_frame(struct port_tunnels *all, const struct frame *frame);
