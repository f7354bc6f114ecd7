/* Where a Redis server is, and how to get a socket to it. */
#pragma once

#include "proto/error.h"

struct redis_address {
    char *host; /* NULL for a Unix socket */
    char *port;
    char *socket_path;
    char *user;     /* or NULL */
    char *password; /* or NULL */
    char *database; /* or NULL */
    char *shown;    /* for messages: no password */
};

/* Reads redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] or unix:///PATH. */
bool redis_address_parse(struct redis_address *address, const char *url, struct error *err);

/* Blocks for a few seconds at most. Returns a socket, or -1. */
int redis_address_connect(const struct redis_address *address, struct error *err);

void redis_address_free(struct redis_address *address);
