#include "lib/util/message.h"

/* A member of a message's struct, whose type follows from its field's kind. */
enum storage { AS_TEXT, AS_BYTES, AS_BOOL, AS_INTEGER, AS_NUMBER, AS_ARRAY, AS_OBJECT };

static const enum storage storage_of[] = {
    [FIELD_TEXT] = AS_TEXT,       [FIELD_DATA] = AS_BYTES,      [FIELD_BASE64] = AS_BYTES,
    [FIELD_WORD] = AS_TEXT,       [FIELD_TOPIC] = AS_TEXT,      [FIELD_CHOICE] = AS_TEXT,
    [FIELD_DIGEST] = AS_TEXT,     [FIELD_TIME] = AS_TEXT,       [FIELD_BOOL] = AS_BOOL,
    [FIELD_INTEGER] = AS_INTEGER, [FIELD_SECONDS] = AS_NUMBER,  [FIELD_TEXTS] = AS_ARRAY,
    [FIELD_ENV] = AS_OBJECT,      [FIELD_CONTENTS] = AS_OBJECT, [FIELD_ANY] = AS_OBJECT,
    [FIELD_OBJECT] = AS_OBJECT,   [FIELD_OBJECTS] = AS_ARRAY,   [FIELD_NUMBER] = AS_NUMBER,
};

static json_object *get_if(const json_object *object, const char *key, json_type type)
{
    json_object *value = js_get(object, key);
    return json_object_is_type(value, type) ? value : NULL;
}

static void read_member(const struct field *field, const json_object *object, void *member)
{
    json_object *string = NULL;
    switch (storage_of[field->kind]) {
    case AS_TEXT:
        *(const char **)member = js_str(object, field->name);
        break;
    case AS_BYTES:
        string = get_if(object, field->name, json_type_string);
        *(struct bytes *)member = string ? js_bytes(string) : (struct bytes){0};
        break;
    case AS_BOOL:
        *(bool *)member = js_bool(object, field->name);
        break;
    case AS_INTEGER:
        *(int64_t *)member = js_int(object, field->name, field->fallback);
        break;
    case AS_NUMBER:
        *(double *)member = js_number(object, field->name, (double)field->fallback);
        break;
    case AS_ARRAY:
        *(json_object **)member = get_if(object, field->name, json_type_array);
        break;
    case AS_OBJECT:
        *(json_object **)member = get_if(object, field->name, json_type_object);
        break;
    }
}

void message_read(const struct field *fields, const json_object *object, void *message)
{
    for (const struct field *field = fields; field->name; field++)
        read_member(field, object, (char *)message + field->offset);
}

static void write_member(const struct field *field, const void *member, json_object *object)
{
    switch (storage_of[field->kind]) {
    case AS_TEXT:
        if (*(const char *const *)member)
            js_set_str(object, field->name, *(const char *const *)member);
        break;
    case AS_BYTES:
        if (((const struct bytes *)member)->data)
            js_set_bytes(object, field->name, *(const struct bytes *)member);
        break;
    case AS_BOOL:
        if (*(const bool *)member)
            js_set_bool(object, field->name, true);
        break;
    case AS_INTEGER:
        if (*(const int64_t *)member != field->fallback)
            js_set_int(object, field->name, *(const int64_t *)member);
        break;
    case AS_NUMBER:
        if (*(const double *)member != (double)field->fallback)
            js_set(object, field->name, json_object_new_double(*(const double *)member));
        break;
    case AS_ARRAY:
    case AS_OBJECT:
        if (*(json_object *const *)member)
            js_set(object, field->name, js_copy(*(json_object *const *)member));
        break;
    }
}

json_object *message_write(const struct field *fields, const void *message)
{
    json_object *object = json_object_new_object();
    for (const struct field *field = fields; field->name; field++)
        write_member(field, (const char *)message + field->offset, object);
    return object;
}
