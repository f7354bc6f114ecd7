/* How clients reach the gateway of `boxfleet dev`: its address and its key. */
#pragma once

#include "lib/config/config.h"

struct gateway_access {
    int claim; /* keeps other dev fleets from its port; -1 if it is not needed */
    char *url;
    char *domain; /* of previews, with its port */
    char *key;
};

#define GATEWAY_ACCESS_NONE ((struct gateway_access){.claim = -1})

/* Gives config->gateway_listen a port that is free, unless it was given one. Reads the key from the
 * directory `dir`, or makes one if there is none or the store no longer has it. Blocks. */
bool gateway_access_open(struct gateway_access *self, struct config *config, int dir,
                         struct error *err);

/* Appends NAME=value lines for boxfleet's clients and E2B's SDKs: those without the key, or with.
 */
void gateway_access_write_addresses(const struct gateway_access *self, struct buf *lines);
void gateway_access_write_keys(const struct gateway_access *self, struct buf *lines);

void gateway_access_close(struct gateway_access *self);
