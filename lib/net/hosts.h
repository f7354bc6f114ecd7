/* Host allowlists. These functions neither resolve names nor connect.
 *
 * `rules` is a list separated by commas or spaces, and NULL allows nothing. A rule is a name,
 * *.DOMAIN for every name below that domain, or an IP address. Before connecting, check both the
 * host as it was written and each address that it resolves to. */
#pragma once

#include <sys/socket.h>

#include "lib/util/error.h"

#define HOSTS_SEPARATORS ", \t\n"

/* These fail if a rule has none of the three forms. The error names the rule. */
bool hosts_check(const char *rules, struct error *err);
bool hosts_check_rule(const char *rule, struct error *err);

/* Whether `rules` allow every host that one valid rule does. */
bool hosts_cover_rule(const char *rules, const char *rule);

/* Case, a final dot, and brackets around an IPv6 address make no difference. */
bool hosts_allow_name(const char *rules, const char *host);

/* True for a public address. A loopback, link-local, private or otherwise special one must itself
 * be among the rules, so that a name cannot lead into the worker's own network. */
bool hosts_allow_address(const char *rules, const struct sockaddr *address);
