/* Merges Kubernetes objects much like a strategic merge patch. Objects merge by key, and lists of
 * objects by their mountPath or else name. Other values are atomic. */
#include "lib/util/text.h"
#include "worker/backend/kubernetes/pod.h"

static const char *key_of(json_object *item)
{
    return js_str_or(item, "mountPath", js_str(item, "name"));
}

json_object *merge_find(json_object *list, const char *key)
{
    for (size_t i = 0; key && i < js_len(list); i++)
        if (text_equal(key_of(js_at(list, i)), key))
            return js_at(list, i);
    return NULL;
}

static bool are_objects(json_object *a, json_object *b)
{
    return json_object_is_type(a, json_type_object) && json_object_is_type(b, json_type_object);
}

static bool are_keyed_lists(json_object *a, json_object *b)
{
    return json_object_is_type(a, json_type_array) && json_object_is_type(b, json_type_array) &&
           (key_of(js_at(a, 0)) || key_of(js_at(b, 0)));
}

static bool merge(json_object *into, json_object *from, const char *path, struct error *err);

static bool merge_list(json_object *into, json_object *from, const char *path, struct error *err)
{
    for (size_t i = 0; i < js_len(from); i++) {
        json_object *item = js_at(from, i);
        json_object *existing = merge_find(into, key_of(item));
        AUTO_FREE char *below = existing ? mem_printf("%s[%s]", path, key_of(item)) : NULL;
        if (!existing)
            json_object_array_add(into, js_copy(item));
        else if (!merge(existing, item, below, err))
            return false;
    }
    return true;
}

/* If `err` is NULL, `from` wins every conflict. */
static bool merge(json_object *into, json_object *from, const char *path, struct error *err)
{
    JS_EACH (member, from) {
        json_object *old = js_get(into, member.key);
        AUTO_FREE char *below = mem_printf("%s.%s", path, member.key);
        if (are_objects(old, member.value)) {
            if (!merge(old, member.value, below, err))
                return false;
        } else if (are_keyed_lists(old, member.value)) {
            if (!merge_list(old, member.value, below, err))
                return false;
        } else if (err && old && !json_object_equal(old, member.value)) {
            AUTO_JS json_object *required = js_copy(member.value);
            return error_set(
                err, ERROR_SYSTEM,
                "%s must be %.200s, which the profile or boxfleet itself needs: remove it", below,
                js_text(required).data);
        } else if (member.value) {
            js_set(into, member.key, js_copy(member.value));
        } else {
            js_remove(into, member.key);
        }
    }
    return true;
}

void merge_override(json_object *into, json_object *from)
{
    merge(into, from, "", NULL);
}

bool merge_required(json_object *into, json_object *from, const char *path, struct error *err)
{
    return merge(into, from, path, err);
}
