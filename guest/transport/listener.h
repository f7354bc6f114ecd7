/* The socket through which a channel reaches the guest. A worker on the same host connects to it.
 * Any other starts a *relay* in the sandbox, which passes its standard input and output to the
 * guest and then only waits. No byte is copied twice, and a job that stops the relay blocks
 * nothing. */
#pragma once

#include "lib/util/error.h"

#define LISTENER_DEFAULT_ADDRESS "@boxfleet"

/* `address` is a path, or @NAME. Returns a listening socket, or -1. */
int listener_open(const char *address, struct error *err);

/* Returns a non-blocking connection, or -1 if there is none or it comes from a job. */
int listener_accept(int listener);

/* Runs the relay until the guest disconnects. If no guest listens, it reports that to the worker.
 */
bool listener_relay(const char *address, struct error *err);
