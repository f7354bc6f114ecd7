/* Validates a profile's key `choices`. */
#include <math.h>
#include <string.h>

#include "lib/config/config_internal.h"
#include "lib/config/reference.h"
#include "lib/util/text.h"

static bool check_patterns(const struct profile *profile, json_object *patterns, struct error *err)
{
    if (!json_object_is_type(patterns, json_type_array))
        return error_set(err, ERROR_SYSTEM, "it must be a list, as in [\"python:3.*\"]");
    for (size_t i = 0; i < js_len(patterns); i++)
        if (!reference_check_pattern(js_str_at(patterns, i), err))
            return false;
    bool has_effect = !profile->create;
    for (size_t i = 0; i < js_len(profile->create); i++)
        has_effect |= strstr(js_str_at(profile->create, i), "{image}") != NULL;
    return has_effect || !js_len(patterns) ||
           error_set(err, ERROR_SYSTEM, "it has no effect, since create does not use {image}");
}

static bool check_bound(const struct profile *profile, const char *key, struct error *err)
{
    const struct setting *limit = setting_find(profile_settings, key + strlen("max_"));
    const void *member = setting_member(limit, profile);
    bool is_whole = limit->kind == SETTING_INT;
    double own = is_whole ? (double)*(const int64_t *)member : *(const double *)member;
    double bound = js_number(profile->choices, key, 0);
    if (!(bound > 0 && bound <= limit->most) || (is_whole && floor(bound) != bound))
        return error_set(err, ERROR_SYSTEM, "it must be a %snumber above 0, and at most %.15g",
                         is_whole ? "whole " : "", limit->most);
    return bound >= own ||
           error_set(err, ERROR_SYSTEM, "it is below the profile's own %s of %.15g: lower that",
                     limit->name, own);
}

bool profile_check_choices(const struct profile *profile, struct error *err)
{
    static const char *const keys[] = {"images",   "max_cpus",         "max_memory_mb",
                                       "max_pids", "max_workspace_mb", NULL};
    JS_EACH (member, profile->choices) {
        if (!setting_is_one_of("a key of choices", member.key, keys, err))
            return false;
        bool is_valid = !member.value || (text_equal(member.key, "images")
                                              ? check_patterns(profile, member.value, err)
                                              : check_bound(profile, member.key, err));
        if (!is_valid)
            return error_prefix(err, "choices.%s", member.key);
    }
    return true;
}
