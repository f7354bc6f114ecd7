/* A client of a server that runs on the same loop. */
#pragma once

#include "lib/event/loop.h"
#include "lib/util/buf.h"

/* Connects to a port of 127.0.0.1, which `address` ends with. The socket does not block. */
int client_connect(const char *address);

/* Runs the loop for as long as a server needs to react to what has arrived. */
void client_run_loop(struct loop *loop);

/* Sends `data` in parts, runs the loop after each, and appends what comes back to `received`. */
void client_exchange(struct loop *loop, int fd, struct bytes data, size_t part_len,
                     struct buf *received);

/* Resets the connection, so that no port stays in use. */
void client_reset(int fd);
