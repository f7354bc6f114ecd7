#include "gateway/e2b/control/egress.h"

#include <string.h>

#include "lib/net/hosts.h"
#include "lib/util/text.h"

#define ALL_TRAFFIC "0.0.0.0/0"

/* An item of allowOut as a rule of hosts.h, to free. NULL if it is a range of several addresses. */
static char *rule_of(const char *item)
{
    const char *slash = strchr(item, '/');
    if (slash && !text_equal(slash, strchr(item, ':') ? "/128" : "/32"))
        return NULL;
    return mem_strndup(item, strcspn(item, "/"));
}

static bool check_rules(const json_object *items, struct error *err)
{
    for (size_t i = 0; i < js_len(items); i++) {
        AUTO_FREE char *rule = rule_of(js_str_at(items, i));
        if (rule && !hosts_check_rule(rule, err))
            return error_prefix(err, "allowOut");
    }
    return true;
}

/* On E2B, allowOut only makes exceptions to denyOut, and dnsServers only adds to allowOut. */
bool egress_read(struct egress *egress, const json_object *rules, const json_object *body,
                 struct error *err)
{
    const json_object *allowed = js_get(rules, "allowOut");
    const json_object *denied = js_get(rules, "denyOut");
    bool denies_all = js_contains(denied, ALL_TRAFFIC) || (js_get(body, "allow_internet_access") &&
                                                           !js_bool(body, "allow_internet_access"));
    if (js_len(js_get(rules, "rules")))
        return error_set(err, ERROR_INVALID_JOB, "network \"rules\" are not supported");
    if (js_get(rules, "egressProxy"))
        return error_set(err, ERROR_INVALID_JOB, "\"egressProxy\" is not supported");
    if (js_contains(allowed, ALL_TRAFFIC) || (!denies_all && !js_len(denied)))
        *egress = (struct egress){EGRESS_ALL, NULL};
    else if (!denies_all)
        *egress = (struct egress){EGRESS_EXCEPT, denied};
    else
        *egress = (struct egress){js_len(allowed) ? EGRESS_ONLY : EGRESS_NONE, allowed};
    if (egress->kind == EGRESS_ALL && js_len(allowed) && !js_contains(allowed, ALL_TRAFFIC))
        return error_set(err, ERROR_INVALID_JOB,
                         "allowOut alone restricts nothing: add " ALL_TRAFFIC " to denyOut");
    return check_rules(allowed, err);
}

bool egress_needs_bound(const struct egress *egress)
{
    return egress->kind == EGRESS_ONLY || egress->kind == EGRESS_EXCEPT;
}

static void add_covered(json_object *out, const json_object *rules, const json_object *others)
{
    AUTO_BUF struct buf cover = {0};
    for (size_t i = 0; i < js_len(others); i++)
        buf_add_item(&cover, js_str_at(others, i));
    for (size_t i = 0; i < js_len(rules); i++) {
        const char *rule = js_str_at(rules, i);
        if (hosts_cover_rule(buf_text(&cover), rule) && !js_contains(out, rule))
            js_push_str(out, rule);
    }
}

static bool intersect(const json_object *items, const json_object *bound, json_object *out,
                      struct error *err)
{
    AUTO_JS json_object *rules = json_object_new_array();
    for (size_t i = 0; i < js_len(items); i++) {
        AUTO_FREE char *rule = rule_of(js_str_at(items, i));
        if (!rule)
            return error_set(err, ERROR_INVALID_JOB,
                             "address ranges are not supported in allowOut, which has %s",
                             js_str_at(items, i));
        js_push_str(rules, rule);
    }
    add_covered(out, rules, bound);
    add_covered(out, bound, rules);
    return true;
}

bool egress_apply(const struct egress *egress, json_object *bound, json_object *job,
                  struct error *err)
{
    if (egress->kind == EGRESS_ALL)
        js_push_str(js_array(job, "reset"), "network");
    if (egress->kind == EGRESS_ALL || egress->kind == EGRESS_UNCHANGED)
        return true;
    js_set_str(job, "network", "none");
    if (egress->kind == EGRESS_NONE || text_equal(js_bytes(bound).data, "none"))
        return true;
    if (egress->kind == EGRESS_EXCEPT)
        return error_set(err, ERROR_INVALID_JOB,
                         "denyOut with single addresses or ranges is not supported: deny "
                         "all traffic (" ALL_TRAFFIC "), and list the hosts in allowOut");
    if (!js_get(bound, "allow"))
        return error_set(err, ERROR_INVALID_JOB,
                         "allowOut is not supported under a profile whose network is open: it "
                         "needs one with network.allow");
    AUTO_JS json_object *network = json_object_new_object();
    if (!intersect(egress->hosts, js_get(bound, "allow"), js_array(network, "allow"), err))
        return false;
    if (js_len(js_get(network, "allow")))
        js_set(job, "network", STEAL(network));
    return true;
}

void egress_describe(json_object *network, json_object *out)
{
    if (!text_equal(js_bytes(network).data, "open"))
        js_push_str(js_array(out, "denyOut"), ALL_TRAFFIC);
    if (js_get(network, "allow"))
        js_set(out, "allowOut", js_copy(js_get(network, "allow")));
}
