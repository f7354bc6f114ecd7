/* The socket by which a channel reaches the guest. A worker on the same host connects to it. Any
 * other starts a *relay* in the sandbox, which hands the guest its standard input and output and
 * then only waits. So no byte is copied twice, and a job that stops the relay stops nothing. */
#pragma once

#include "lib/util/error.h"

#define LISTENER_DEFAULT_ADDRESS "@boxfleet"

/* `address` is a path, or @NAME. Returns a listening socket, or -1. */
int listener_open(const char *address, struct error *err);

/* Returns a connection that does not block, or -1 if there is none or it comes from a job. */
int listener_accept(int listener);

/* Returns when the guest has hung up. If there is none, it tells the worker so. */
bool listener_relay(const char *address, struct error *err);
