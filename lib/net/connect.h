/* Blocking connects. Each returns a socket, or -1. */
#pragma once

#include <sys/socket.h>

#include "lib/util/error.h"

int connect_unix(const char *path, int timeout_sec, struct error *err);

/* Tries each address of `host`. Sets TCP_NODELAY. */
int connect_tcp(const char *host, const char *port, int timeout_sec, struct error *err);

/* The same, but skips addresses that `is_allowed` rejects. URL_NOT_ALLOWED if it rejects all. */
int connect_tcp_filtered(const char *host, const char *port, int timeout_sec,
                         bool (*is_allowed)(const void *arg, const struct sockaddr *address),
                         const void *arg, struct error *err);
