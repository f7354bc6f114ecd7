/* E2B's egress rules as a session's `network`. A sandbox gets what both they and its profile allow.
 * Rules that cannot be enforced are refused. */
#pragma once

#include "lib/util/message.h"

/* clang-format off */
#define F_EGRESS(F)                                                                                \
    F(TEXTS, allowOut, .max = 1000) F(TEXTS, denyOut, .max = 1000) F(TEXTS, dnsServers)            \
    F(ANY, rules, .max = MIB) F(ANY, egressProxy, .max = MIB)
/* clang-format on */

enum egress_kind {
    EGRESS_UNCHANGED,
    EGRESS_ALL,
    EGRESS_NONE,
    EGRESS_ONLY,   /* `hosts` */
    EGRESS_EXCEPT, /* `hosts` */
};

struct egress {
    enum egress_kind kind;
    const json_object *hosts; /* borrowed from the request */
};

/* `rules` has the fields of F_EGRESS, and `body` has allow_internet_access. Both may be NULL. */
bool egress_read(struct egress *egress, const json_object *rules, const json_object *body,
                 struct error *err);

bool egress_needs_bound(const struct egress *egress);

/* Adds it to a `configure` job. `bound` is the profile's `network`, if that is needed. */
bool egress_apply(const struct egress *egress, json_object *bound, json_object *job,
                  struct error *err);

/* Adds the rules that equal a session's `network` to an object. */
void egress_describe(json_object *network, json_object *out);
