/* Listening TCP sockets, and options for their connections. */
#pragma once

#include "lib/util/error.h"

/* Returns a non-blocking socket, or -1. `address` is HOST:PORT. An empty host means every address,
 * and port 0 any free port. If the port is in use, err->number is EADDRINUSE. */
int listen_on(const char *address, struct error *err);

/* The bound address as IP:PORT, for the caller to free. */
char *listen_address(int fd);

/* Has the kernel notice within about a minute that a silent peer has gone. */
void socket_keep_alive(int fd);

/* Has the close discard what is unsent, and show as an error at the peer. */
void socket_reset_on_close(int fd, bool is_on);
