/* Turns a connection into a stream by HTTP/1.1's Upgrade. libcurl cannot hand a connection over
 * with its TLS state, and could not be driven from the event loop without a handle for each. */
#pragma once

#include "lib/net/wire.h"

#define HTTP_SWITCHING 101

struct upgrade_reply {
    int status;
    struct buf head;
    struct buf body; /* of a refusal, as far as it came */
};

#define AUTO_UPGRADE_REPLY CLEANUP(upgrade_reply_free)

/* Sends a whole request, and blocks for the reply. False if none came. What follows the head of a
 * reply that switches is left in `wire->raw_input`. */
bool upgrade_ask(struct wire *wire, struct bytes request, int64_t deadline_ms,
                 struct upgrade_reply *reply, struct error *err);

/* For the caller to free, or NULL. */
char *upgrade_header(const struct upgrade_reply *reply, const char *name);
void upgrade_reply_free(struct upgrade_reply *reply);
