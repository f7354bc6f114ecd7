/* What each tenant uses of one gateway: requests, their rate, and memory for their bodies. None may
 * use all, so that a flood leaves room for the others. */
#pragma once

#include "lib/config/config.h"
#include "lib/util/map.h"

struct usages {
    const struct config *config;
    int64_t max_connections;
    struct map by_tenant; /* of those that have had a key */
    struct map by_tenant_ports;
    int64_t bytes;
};

struct usage {
    struct usages *all;
    char *tenant;
    int64_t eighths; /* its share of each limit but the rate */
    int64_t requests;
    int64_t bytes;
    double tokens; /* of its token bucket */
    int64_t refilled_us;
};

struct usage *usage_of(struct usages *all, const char *tenant);

/* Requests to a tenant's ports count apart, as anyone may be able to send them. */
struct usage *usage_of_ports(struct usages *all, const char *tenant);

void usages_free(struct usages *all);

/* Counts a new request, unless it returns why that is one too many. */
const char *usage_add_request(struct usage *usage);
void usage_remove_request(struct usage *usage);

bool usage_has_room(const struct usage *usage, int64_t more_bytes);
void usage_add_bytes(struct usage *usage, int64_t change);
