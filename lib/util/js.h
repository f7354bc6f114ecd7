/* Helpers for json-c. Getters return the fallback for NULL and for values of the wrong type, so
 * they are safe on a guest's input. Setters take ownership of the value. */
#pragma once

#include <json-c/json.h>

#include "lib/util/buf.h"

#define AUTO_JS CLEANUP(js_cleanup)

/* Loops over an object's members. The body may remove the current one. */
#define JS_EACH(member, object)                                                                    \
    for (struct js_member member = js_first(object); (member).key; js_next(&(member)))

struct js_member {
    const char *key;
    json_object *value;
    struct lh_entry *next;
};

struct js_member js_first(const json_object *object);
void js_next(struct js_member *member);

json_object *js_get(const json_object *object, const char *key);
const char *js_str(const json_object *object, const char *key); /* or NULL */
const char *js_str_or(const json_object *object, const char *key, const char *fallback);
int64_t js_int(const json_object *object, const char *key, int64_t fallback);
double js_number(const json_object *object, const char *key, double fallback);
bool js_bool(const json_object *object, const char *key);
struct bytes js_bytes(json_object *string); /* may contain NULs; empty for a non-string */

size_t js_len(const json_object *container); /* of an array or an object */
json_object *js_at(const json_object *array, size_t index);
const char *js_str_at(const json_object *array, size_t index); /* never NULL */
bool js_contains(const json_object *array, const char *text);

void js_set(json_object *object, const char *key, json_object *value);
void js_set_str(json_object *object, const char *key, const char *text); /* NULL writes null */
void js_set_bytes(json_object *object, const char *key, struct bytes text);
void js_set_int(json_object *object, const char *key, int64_t value);
void js_set_bool(json_object *object, const char *key, bool value);
void js_setf(json_object *object, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
void js_remove(json_object *object, const char *key);

/* Deep-copies a member of `from` into `to`, if it exists. */
void js_copy_member(json_object *to, const json_object *from, const char *key);

/* The array or object under `key`, created if it is missing. */
json_object *js_array(json_object *object, const char *key);
json_object *js_object(json_object *object, const char *key);
void js_push_str(json_object *array, const char *text);
void js_pushf(json_object *array, const char *format, ...) PRINTF_LIKE(2, 3);
void js_extend(json_object *array, const json_object *more); /* with copies */
json_object *js_push_object(json_object *array);             /* returns the new, empty member */

/* A NULL-terminated array, for the caller to free, of pointers into an array of strings. */
char **js_pointers(const json_object *strings);

/* A new array of an object's keys, sorted bytewise. */
json_object *js_sorted_keys(const json_object *object);

/* Only reads `value`, so threads may copy from one that they share. */
json_object *js_copy(json_object *value);

/* Compact JSON, which lives until `value` changes. Invalid UTF-8 passes through unchanged. */
struct bytes js_text(json_object *value);

/* The length of js_text(value), computed much faster than by serialising. */
size_t js_size(json_object *value);

/* Parses JSON that boxfleet wrote. NULL if it is damaged. For users' JSON see js_strict.h. */
json_object *js_parse(struct bytes text);

/* Releases *slot, and stores `value` there. */
void js_replace(json_object **slot, json_object *value);
void js_cleanup(json_object **value);
