/* One request from a sandbox to a server that has secrets, and its response, as bytes without TLS.
 * No I/O.
 *
 * A connection carries a single request. On a reused one, a server that leaves a body unread could
 * take that for the start of the next request, and so be made to store or echo that one's secret.
 */
#pragma once

#include "lib/net/http_response.h"
#include "worker/sandbox/proxy_secrets.h"

/* Zero-initialise it, but for `secrets`, which must have been read. The owner fills the two
 * `from` buffers and drains the two `to` buffers. */
struct proxy_exchange {
    struct server_secrets secrets;
    struct buf from_client;
    struct buf to_server;
    struct buf from_server;
    struct buf to_client;

    struct client_request request;
    struct http_response response;
    char *status_line;
    bool has_secret; /* the request went out with one */
    bool is_failed;  /* nothing more may go to the server, or come from it */
    char *warning;   /* for the owner to take and free */
};

/* These two take what they can of their input, and leave less than one head. */
void proxy_exchange_on_request(struct proxy_exchange *exchange);
void proxy_exchange_on_response(struct proxy_exchange *exchange);

/* Fails it with a warning, which the client also gets unless the response has begun. */
void proxy_exchange_fail(struct proxy_exchange *exchange, int status, const char *what,
                         const char *why);
void proxy_exchange_free(struct proxy_exchange *exchange);
