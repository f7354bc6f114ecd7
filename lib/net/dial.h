/* Connects a socket, and blocks while it does. All return -1 on failure. */
#pragma once

#include <sys/socket.h>

#include "lib/util/error.h"

int dial_unix(const char *path, int timeout_sec, struct error *err);

/* Tries each address of `host`. Small writes leave at once. */
int dial_tcp(const char *host, const char *port, int timeout_sec, struct error *err);

/* The same for the addresses that `is_allowed` lets through. If there is none, it is
 * URL_NOT_ALLOWED. */
int dial_tcp_if(const char *host, const char *port, int timeout_sec,
                bool (*is_allowed)(const void *arg, const struct sockaddr *address),
                const void *arg, struct error *err);
