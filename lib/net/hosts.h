/* Which hosts may be reached. These only decide: they resolve nothing and connect to nothing.
 *
 * `rules` is a list with commas or spaces between its items, and NULL allows nothing. An item is a
 * name, *.DOMAIN for every name below that domain, or an IP address. Whoever connects asks twice:
 * about the host as it was written, and about each address that it resolves to. */
#pragma once

#include <sys/socket.h>

#include "lib/util/error.h"

/* Fails, naming it, if an item is none of the three. */
bool hosts_check(const char *rules, struct error *err);

/* Case, a final dot, and brackets around an IPv6 address make no difference. */
bool hosts_allow_name(const char *rules, const char *host);

/* True for a public address. A loopback, link-local, private or otherwise special one must itself
 * be among the rules, so that a name cannot lead into the worker's own network. */
bool hosts_allow_address(const char *rules, const struct sockaddr *address);
