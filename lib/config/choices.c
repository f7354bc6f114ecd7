#include "lib/config/choices.h"

#include <math.h>
#include <string.h>

#include "lib/config/reference.h"
#include "lib/net/hosts.h"
#include "lib/util/text.h"

const char *const choice_names[] = {"image",        "cpus",    "memory_mb", "pids",
                                    "workspace_mb", "network", NULL};

/* Each is a setting of a profile, a choice, and with "max_" before it a bound. */
static const char *const limits[] = {"cpus", "memory_mb", "pids", "workspace_mb", NULL};

/* The least of each with which a sandbox can run a command. */
static const double minima[] = {0.01, 16, 8, 4};

static double get_limit(const struct profile *profile, const char *name)
{
    const struct setting *setting = setting_find(profile_settings, name);
    const void *member = setting_member(setting, profile);
    return setting->kind == SETTING_INT ? (double)*(const int64_t *)member
                                        : *(const double *)member;
}

static void set_limit(struct profile *profile, const char *name, double value)
{
    const struct setting *setting = setting_find(profile_settings, name);
    if (setting->kind == SETTING_INT)
        *(int64_t *)setting_member(setting, profile) = (int64_t)value;
    else
        *(double *)setting_member(setting, profile) = value;
}

static double max_of(const struct profile *profile, const char *name)
{
    AUTO_FREE char *key = mem_printf("max_%s", name);
    double own = get_limit(profile, name);
    return js_number(profile->choices, key,
                     own > 0 ? own : setting_find(profile_settings, name)->most);
}

static bool check_limit(const struct profile *profile, const char *name, double value,
                        struct error *err)
{
    if (value <= max_of(profile, name))
        return true;
    AUTO_FREE char *key = mem_printf("max_%s", name);
    AUTO_FREE char *source =
        js_get(profile->choices, key) ? mem_printf("choices.%s", key)
        : get_limit(profile, name) > 0
            ? mem_printf("the profile's own %s: setting choices.%s raises the bound", name, key)
            : mem_strdup("the most that any profile can have");
    return error_set(err, ERROR_INVALID_JOB,
                     "\"%s\" is %.15g, and profile %s allows at most %.15g (%s)", name, value,
                     profile->name, max_of(profile, name), source);
}

static bool is_own_image(const struct profile *profile, const char *reference)
{
    AUTO_FREE char *own = profile->image ? reference_expand(profile->image) : NULL;
    AUTO_FREE char *given = reference_expand(reference);
    return text_equal(profile->image, reference) || (own && text_equal(own, given));
}

bool choices_allow_image(const struct profile *profile, const char *reference)
{
    const json_object *patterns = js_get(profile->choices, "images");
    for (size_t i = 0; i < js_len(patterns); i++)
        if (reference_matches(js_str_at(patterns, i), reference))
            return true;
    return is_own_image(profile, reference);
}

static bool check_image(const struct profile *profile, const char *image, struct error *err)
{
    if (choices_allow_image(profile, image))
        return true;
    AUTO_FREE char *full = reference_expand(image);
    if (!full)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"image\" must name an image in a registry, such as python:3.13 or "
                         "ghcr.io/acme/task:7, but is \"%s\"",
                         image);
    const json_object *patterns = js_get(profile->choices, "images");
    if (!js_len(patterns))
        return error_set(err, ERROR_INVALID_JOB,
                         "\"image\" is %s, and profile %s allows no other than its own (setting "
                         "choices.images allows more)",
                         full, profile->name);
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < js_len(patterns); i++)
        buf_add_item(&list, js_str_at(patterns, i));
    return error_set(err, ERROR_INVALID_JOB,
                     "\"image\" is %s, and profile %s allows only %.1000s (choices.images)", full,
                     profile->name, buf_text(&list));
}

/* An open profile has no list. It must not give a session one, since the proxy connects from the
 * worker, past whatever the operator has put around the network of sandboxes. */
static bool allows_rule(const struct profile *profile, const char *rule)
{
    struct error ignored;
    return hosts_check_rule(rule, &ignored) && hosts_cover_rule(profile->network_allow, rule);
}

static bool check_network(const struct profile *profile, json_object *network, struct error *err)
{
    bool is_open = text_equal(profile->network, "open");
    if (text_equal(js_bytes(network).data, "open") && !is_open)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"network\" is open, which is wider than the network of profile %s",
                         profile->name);
    const json_object *rules = js_get(network, "allow");
    if (js_len(rules) && is_open)
        return error_set(err, ERROR_INVALID_JOB,
                         "\"network\" is a list, and the open profile %s allows only none or open: "
                         "listed hosts are reached from the worker, past the egress rules for "
                         "sandboxes. A list needs a profile with network.allow",
                         profile->name);
    for (size_t i = 0; i < js_len(rules); i++) {
        const char *rule = js_str_at(rules, i);
        if (!hosts_check_rule(rule, err)) {
            err->code = ERROR_INVALID_JOB;
            return error_prefix(err, "\"network\"");
        }
        if (allows_rule(profile, rule))
            continue;
        const char *bound = profile->network_allow ? profile->network_allow : "";
        return error_set(err, ERROR_INVALID_JOB,
                         "\"network\" has %s, and the network of profile %s allows %s%.1000s", rule,
                         profile->name, *bound ? "only " : "no host", bound);
    }
    return true;
}

bool choices_check(const struct profile *profile, const json_object *choices, struct error *err)
{
    for (size_t i = 0; limits[i]; i++) {
        if (js_number(choices, limits[i], INFINITY) < minima[i])
            return error_set(err, ERROR_INVALID_JOB, "\"%s\" must be at least %g", limits[i],
                             minima[i]);
        if (!check_limit(profile, limits[i], js_number(choices, limits[i], 0), err))
            return false;
    }
    const char *image = js_str(choices, "image");
    return (!image || check_image(profile, image, err)) &&
           check_network(profile, js_get(choices, "network"), err);
}

void choices_update(json_object *choices, const json_object *given, const json_object *reset)
{
    for (const char *const *name = choice_names; *name; name++) {
        if (js_contains(reset, *name))
            js_remove(choices, *name);
        js_copy_member(choices, given, *name);
    }
}

json_object *choices_merge(const json_object *inherited, const json_object *own)
{
    json_object *merged = json_object_new_object();
    choices_update(merged, inherited, NULL);
    choices_update(merged, own, NULL);
    return merged;
}

static void warn(json_object *warnings, const struct error *cause, const char *consequence)
{
    if (warnings)
        js_pushf(warnings, "the session's %s, so it gets %s", cause->message, consequence);
}

static bool apply_limits(struct derived_profile *derived, const struct profile *profile,
                         const json_object *choices, json_object *warnings)
{
    bool differs = false;
    for (const char *const *name = limits; *name; name++) {
        double value = js_number(choices, *name, 0);
        struct error cause;
        if (!(value > 0))
            continue;
        if (!check_limit(profile, *name, value, &cause))
            warn(warnings, &cause, "that much");
        set_limit(&derived->profile, *name, fmin(value, max_of(profile, *name)));
        differs |= get_limit(&derived->profile, *name) != get_limit(profile, *name);
    }
    return differs;
}

static bool apply_image(struct derived_profile *derived, const struct profile *profile,
                        const char *image, json_object *warnings)
{
    struct error cause;
    if (!image || is_own_image(profile, image))
        return false;
    if (!check_image(profile, image, &cause)) {
        warn(warnings, &cause, "the profile's image");
        return false;
    }
    derived->profile.image = derived->image = reference_expand(image);
    return true;
}

static bool apply_network(struct derived_profile *derived, const struct profile *profile,
                          json_object *network, json_object *warnings)
{
    static char none[] = "none";
    struct error cause;
    if (!check_network(profile, network, &cause))
        warn(warnings, &cause, profile->network_allow ? "only what both allow" : "no network");
    if (!network || text_equal(js_bytes(network).data, "open"))
        return false;
    AUTO_BUF struct buf list = {0};
    const json_object *rules = js_get(network, "allow");
    for (size_t i = 0; i < js_len(rules); i++)
        if (allows_rule(profile, js_str_at(rules, i)))
            buf_add_item(&list, js_str_at(rules, i));
    derived->profile.network = none;
    derived->profile.network_allow = derived->network_allow = list.len ? buf_steal(&list) : NULL;
    return !text_equal(profile->network, none) ||
           !text_equal(profile->network_allow, derived->network_allow);
}

const struct profile *choices_apply(struct derived_profile *derived, const struct profile *profile,
                                    const json_object *choices, json_object *warnings)
{
    if (!js_len(choices))
        return profile;
    derived->profile = *profile;
    bool has_limits = apply_limits(derived, profile, choices, warnings);
    bool has_image = apply_image(derived, profile, js_str(choices, "image"), warnings);
    bool has_network = apply_network(derived, profile, js_get(choices, "network"), warnings);
    return has_limits || has_image || has_network ? &derived->profile : profile;
}

void derived_profile_free(struct derived_profile *derived)
{
    free(derived->image);
    free(derived->network_allow);
    *derived = (struct derived_profile){0};
}

/* json-c would write 0.1 with 17 digits, and 2 as 2.0. */
static void set_number(json_object *object, const char *key, double value)
{
    AUTO_FREE char *text = mem_printf("%.15g", value);
    js_set(object, key, json_object_new_double_s(value, text));
}

json_object *profile_describe(const struct profile *profile)
{
    json_object *description = json_object_new_object();
    if (profile->image)
        js_set_str(description, "image", profile->image);
    js_set_bool(description, "root", profile->root);
    for (const char *const *name = limits; *name; name++)
        set_number(description, *name, get_limit(profile, *name));
    set_number(description, "max_timeout_sec", profile->max_timeout_sec);
    if (!profile->network_allow) {
        js_set_str(description, "network", profile->network);
        return description;
    }
    json_object *rules = js_array(js_object(description, "network"), "allow");
    AUTO_FREE char *list = mem_strdup(profile->network_allow);
    for (char *rest = list, *rule; (rule = strsep(&rest, HOSTS_SEPARATORS));)
        if (*rule)
            js_push_str(rules, rule);
    return description;
}
