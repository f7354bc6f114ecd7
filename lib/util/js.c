#include "lib/util/js.h"

#include <stdatomic.h>
#include <string.h>

#include "lib/util/text.h"

void js_next(struct js_member *member)
{
    struct lh_entry *entry = member->next;
    *member = entry ? (struct js_member){lh_entry_k(entry), lh_entry_v(entry), entry->next}
                    : (struct js_member){0};
}

struct js_member js_first(const json_object *object)
{
    struct js_member member = {0};
    if (json_object_is_type(object, json_type_object))
        member.next = json_object_get_object(object)->head;
    js_next(&member);
    return member;
}

json_object *js_get(const json_object *object, const char *key)
{
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

const char *js_str_or(const json_object *object, const char *key, const char *fallback)
{
    json_object *value = js_get(object, key);
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : fallback;
}

const char *js_str(const json_object *object, const char *key)
{
    return js_str_or(object, key, NULL);
}

int64_t js_int(const json_object *object, const char *key, int64_t fallback)
{
    json_object *value = js_get(object, key);
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : fallback;
}

double js_number(const json_object *object, const char *key, double fallback)
{
    json_object *value = js_get(object, key);
    bool number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return number ? json_object_get_double(value) : fallback;
}

bool js_bool(const json_object *object, const char *key)
{
    json_object *value = js_get(object, key);
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

struct bytes js_bytes(json_object *string)
{
    if (!json_object_is_type(string, json_type_string))
        return bytes_of("");
    return (struct bytes){json_object_get_string(string),
                          (size_t)json_object_get_string_len(string)};
}

size_t js_len(const json_object *container)
{
    if (json_object_is_type(container, json_type_object))
        return (size_t)json_object_object_length(container);
    return json_object_is_type(container, json_type_array) ? json_object_array_length(container)
                                                           : 0;
}

json_object *js_at(const json_object *array, size_t index)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index)
                                                       : NULL;
}

const char *js_str_at(const json_object *array, size_t index)
{
    return js_bytes(js_at(array, index)).data;
}

bool js_contains(const json_object *array, const char *text)
{
    for (size_t i = 0; i < js_len(array); i++)
        if (text_equal(js_str_at(array, i), text))
            return true;
    return false;
}

void js_set(json_object *object, const char *key, json_object *value)
{
    if (json_object_object_add(object, key, value) != 0)
        abort();
}

void js_set_str(json_object *object, const char *key, const char *text)
{
    js_set(object, key, text ? json_object_new_string(text) : NULL);
}

void js_set_bytes(json_object *object, const char *key, struct bytes text)
{
    js_set(object, key, json_object_new_string_len(text.data, (int)text.len));
}

void js_set_int(json_object *object, const char *key, int64_t value)
{
    js_set(object, key, json_object_new_int64(value));
}

void js_set_bool(json_object *object, const char *key, bool value)
{
    js_set(object, key, json_object_new_boolean(value));
}

void js_setf(json_object *object, const char *key, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    js_set_str(object, key, text);
}

void js_remove(json_object *object, const char *key)
{
    json_object_object_del(object, key);
}

void js_copy_member(json_object *to, const json_object *from, const char *key)
{
    json_object *value = js_get(from, key);
    if (value)
        js_set(to, key, js_copy(value));
}

json_object *js_array(json_object *object, const char *key)
{
    json_object *array = js_get(object, key);
    if (!array) {
        array = json_object_new_array();
        js_set(object, key, array);
    }
    return array;
}

json_object *js_object(json_object *object, const char *key)
{
    if (!js_get(object, key))
        js_set(object, key, json_object_new_object());
    return js_get(object, key);
}

void js_push_str(json_object *array, const char *text)
{
    json_object_array_add(array, json_object_new_string(text));
}

void js_pushf(json_object *array, const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    js_push_str(array, text);
}

void js_extend(json_object *array, const json_object *more)
{
    for (size_t i = 0; i < js_len(more); i++)
        json_object_array_add(array, js_copy(js_at(more, i)));
}

json_object *js_push_object(json_object *array)
{
    json_object *object = json_object_new_object();
    json_object_array_add(array, object);
    return object;
}

char **js_pointers(const json_object *strings)
{
    char **pointers = mem_alloc((js_len(strings) + 1) * sizeof *pointers);
    for (size_t i = 0; i < js_len(strings); i++)
        pointers[i] = (char *)js_str_at(strings, i);
    return pointers;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(js_bytes(*(json_object *const *)a).data, js_bytes(*(json_object *const *)b).data);
}

json_object *js_sorted_keys(const json_object *object)
{
    json_object *keys = json_object_new_array();
    JS_EACH (member, object)
        js_push_str(keys, member.key);
    json_object_array_sort(keys, compare_strings);
    return keys;
}

json_object *js_copy(json_object *value)
{
    json_object *copy = NULL;
    if (value && json_object_deep_copy(value, &copy, NULL) != 0)
        abort();
    return copy;
}

struct bytes js_text(json_object *value)
{
    struct bytes text;
    text.data = json_object_to_json_string_length(
        value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &text.len);
    if (!text.data)
        abort();
    return text;
}

static size_t string_size(struct bytes text)
{
    size_t size = 2 + text.len;
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        bool has_short_escape =
            byte == '"' || byte == '\\' || (byte >= '\b' && byte <= '\r' && byte != '\v');
        size += has_short_escape ? 1 : byte < ' ' ? 5 : 0;
    }
    return size;
}

size_t js_size(json_object *value)
{
    size_t size = 1 + MAX(js_len(value), 1); /* the brackets and commas */
    switch (json_object_get_type(value)) {
    case json_type_string:
        return string_size(js_bytes(value));
    case json_type_array:
        for (size_t i = 0; i < js_len(value); i++)
            size += js_size(js_at(value, i));
        return size;
    case json_type_object:
        JS_EACH (member, value)
            size += string_size(bytes_of(member.key)) + 1 + js_size(member.value);
        return size;
    default:
        return js_text(value).len;
    }
}

/* Creating a tokener costs as much as parsing a job, so one is cached. A tokener keeps a buffer as
 * large as its longest string, so it is only cached after short input. */
json_object *js_parse(struct bytes text)
{
    enum { SHORT_TEXT = 4096 };
    static _Atomic(json_tokener *) cached;
    json_tokener *tokener = atomic_exchange(&cached, NULL);
    if (!tokener)
        tokener = json_tokener_new_ex(2 * JSON_TOKENER_DEFAULT_DEPTH);
    json_object *value = json_tokener_parse_ex(tokener, text.data, (int)text.len);
    if (value && text.len <= SHORT_TEXT) {
        json_tokener_reset(tokener);
        tokener = atomic_exchange(&cached, tokener);
    }
    if (tokener)
        json_tokener_free(tokener);
    return value;
}

void js_replace(json_object **slot, json_object *value)
{
    json_object_put(*slot);
    *slot = value;
}

void js_cleanup(json_object **value)
{
    js_replace(value, NULL);
}
