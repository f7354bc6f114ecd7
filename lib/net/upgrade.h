/* An HTTP/1.1 Upgrade client. libcurl cannot hand over a connection with its TLS state, and driving
 * it from the event loop would take a handle for each connection. */
#pragma once

#include "lib/net/http_response.h"
#include "lib/net/transport.h"

struct upgrade_reply {
    struct http_response response;
    struct buf body; /* of an error response; may be truncated */
};

#define AUTO_UPGRADE_REPLY CLEANUP(upgrade_reply_free)

/* Sends a request and blocks for the response. False if none came. After a 101, any bytes that
 * followed the headers are left in `transport->raw_input`. */
bool upgrade_request(struct transport *transport, struct bytes request, int64_t deadline_ms,
                     struct upgrade_reply *reply, struct error *err);

/* A header's value, which the caller frees, or NULL. */
char *upgrade_header(const struct upgrade_reply *reply, const char *name);
void upgrade_reply_free(struct upgrade_reply *reply);
