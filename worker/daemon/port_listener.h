/* Where gateways ask a worker for tunnels to its sandboxes' ports. proto/port.h has the handshake.
 */
#pragma once

#include "worker/session/session.h"

#define MAX_WORKER_TUNNELS 2048 /* of which one tenant may have half */

struct port_listener;

struct port_listener *port_listener_new(const struct services *services, struct sessions *sessions,
                                        struct error *err);

/* As IP:PORT. */
const char *port_listener_address(const struct port_listener *listener);

/* After the sandboxes' channels have closed. Takes NULL. */
void port_listener_free(struct port_listener *listener);
