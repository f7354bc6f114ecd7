#include "proto/signature.h"

#include <string.h>

#include "lib/util/text.h"

static const char *digest_in(const json_object *skills, const char *name)
{
    return js_str_or(js_get(skills, name), "digest", "");
}

struct digest mount_signature(const json_object *skills)
{
    AUTO_HASHER struct hasher hasher = {0};
    AUTO_JS json_object *names = js_sorted_keys(skills);
    for (size_t i = 0; i < js_len(names); i++) {
        const char *name = js_str_at(names, i);
        const char *digest = digest_in(skills, name);
        hasher_add(&hasher, name, strlen(name) + 1);
        hasher_add(&hasher, digest, strlen(digest) + 1);
    }
    return hasher_finish(&hasher);
}

void mount_difference(const json_object *wanted, const json_object *staged, json_object **add,
                      json_object **remove)
{
    AUTO_JS json_object *wanted_names = js_sorted_keys(wanted);
    AUTO_JS json_object *staged_names = js_sorted_keys(staged);
    *add = json_object_new_array();
    *remove = json_object_new_array();
    for (size_t i = 0; i < js_len(wanted_names); i++) {
        const char *name = js_str_at(wanted_names, i);
        if (!text_equal(digest_in(wanted, name), digest_in(staged, name)))
            js_push_str(*add, name);
    }
    for (size_t i = 0; i < js_len(staged_names); i++)
        if (!js_get(wanted, js_str_at(staged_names, i)))
            js_push_str(*remove, js_str_at(staged_names, i));
}
