#include "lib/util/field.h"

#include <math.h>
#include <string.h>

#include "lib/util/base64.h"
#include "lib/util/digest.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"

#define DIGITS "0123456789"
#define MAX_FIELDS 48

static json_object *read_members(const struct field *const *tables, json_object *object,
                                 const char *prefix, const char *what, struct error *err);

/* Says what a field must be and what it is. Returns NULL. */
static json_object *refuse(const char *path, json_object *value, const char *wanted,
                           struct error *err)
{
    enum { SHOWN = 60 };
    struct bytes text = js_text(value);
    error_set(err, ERROR_INVALID_JOB, "field \"%s\" must be %s, but is %.*s%s", path, wanted,
              (int)utf8_complete_len(text.data, MIN(text.len, SHOWN)), text.data,
              text.len > SHOWN ? "..." : "");
    return NULL;
}

static bool is_whole_number(json_object *value)
{
    double number = json_object_get_double(value);
    return json_object_is_type(value, json_type_int) ||
           (json_object_is_type(value, json_type_double) && isfinite(number) &&
            floor(number) == number);
}

static json_object *digits_of(json_object *number)
{
    const char *text = js_text(number).data;
    if (!strpbrk(text, ".eE"))
        return json_object_new_string(text);
    AUTO_FREE char *digits = mem_printf("%.0f", json_object_get_double(number));
    return json_object_new_string(digits);
}

/* Digits with an optional fraction, as a number or in a string. NAN if it is neither. */
static double number_of(json_object *value)
{
    if (json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double))
        return json_object_get_double(value);
    struct bytes text = js_bytes(value);
    size_t len = strspn(text.data, DIGITS);
    size_t fraction = len && text.data[len] == '.' ? strspn(text.data + len + 1, DIGITS) : 0;
    len += fraction ? fraction + 1 : 0;
    return len && len == text.len ? strtod(text.data, NULL) : NAN;
}

static json_object *read_number(const struct field *field, json_object *value, const char *path,
                                struct error *err)
{
    const double huge = 0x1p53; /* beyond every limit, so that larger numbers need no care */
    double number = number_of(value);
    bool or_zero = field->flags & FIELD_OR_ZERO;
    if (field->kind != FIELD_INTEGER && (number > 0 || (or_zero && number == 0)))
        return json_object_new_double(fmin(number, huge));
    if (field->kind == FIELD_NUMBER)
        return refuse(path, value, "a number above 0, such as 2 or 0.5", err);
    if (field->kind == FIELD_SECONDS)
        return refuse(path, value,
                      or_zero ? "a number of seconds, 0 or more"
                              : "a number of seconds above 0, such as 30 or \"0.5\"",
                      err);

    if (floor(number) == number && number >= (double)field->min &&
        (!field->max || number <= (double)field->max))
        return json_object_new_int64((int64_t)fmin(number, huge));
    long long min = field->min;
    long long max = field->max;
    AUTO_FREE char *wanted = !max ? mem_printf("a whole number, %lld or more", min)
                             : max == min
                                 ? mem_printf("%lld", min)
                                 : mem_printf("a whole number from %lld to %lld", min, max);
    return refuse(path, value, wanted, err);
}

static json_object *read_choice(const struct field *field, json_object *value, const char *path,
                                struct error *err)
{
    const char *text = js_bytes(value).data;
    if (text_in(text, field->choices))
        return json_object_get(value);
    AUTO_BUF struct buf names = {0};
    for (const char *const *choice = field->choices; *choice; choice++)
        buf_add_item(&names, *choice);
    const char *nearest = text_nearest(text, field->choices);
    if (text_is_near(text, nearest))
        buf_printf(&names, " (the nearest is \"%s\")", nearest);
    AUTO_FREE char *wanted = mem_printf("one of %s", buf_text(&names));
    return refuse(path, value, wanted, err);
}

static bool is_topic(const char *text)
{
    size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.-" DIGITS);
    return len >= 1 && len <= 249 && !text[len];
}

/* What a string of this kind must be, or NULL if it is that. */
static const char *string_fault(enum field_kind kind, const char *text)
{
    int64_t ms;
    if (kind == FIELD_WORD && !text_is_word(text))
        return "1 to 64 of A-Z, a-z, 0-9, _ . and -, starting with a letter or digit";
    if (kind == FIELD_TOPIC && !is_topic(text))
        return "a topic name: 1 to 249 of A-Z, a-z, 0-9, _ . and -";
    if (kind == FIELD_DIGEST && !digest_valid(text))
        return "\"sha256:\" and 64 lower-case hex digits";
    if (kind == FIELD_TIME && !timestamp_parse(text, &ms))
        return "an RFC 3339 time with its zone, such as \"2030-01-31T12:00:00Z\"";
    return NULL;
}

static json_object *read_string(const struct field *field, json_object *given, const char *path,
                                struct error *err)
{
    bool or_digits = field->flags & FIELD_OR_DIGITS;
    AUTO_JS json_object *value =
        or_digits && is_whole_number(given) ? digits_of(given) : json_object_get(given);
    if (!json_object_is_type(value, json_type_string))
        return refuse(path, value, or_digits ? "a string or an integer" : "a string", err);

    struct bytes text = js_bytes(value);
    if (field->kind != FIELD_DATA && strlen(text.data) != text.len)
        return refuse(path, value, "text without \\u0000", err);
    if ((int64_t)text.len < field->min)
        return refuse(path, value, "at least one character long", err);
    if (field->max && (int64_t)text.len > field->max) {
        error_set(err, ERROR_INVALID_JOB, "field \"%s\" is %zu bytes long: shorten it to %lld",
                  path, text.len, (long long)field->max);
        return NULL;
    }
    AUTO_BUF struct buf decoded = {0};
    if (field->kind == FIELD_BASE64 && !base64_decode(&decoded, text, err)) {
        error_prefix(err, "field \"%s\"", path);
        return NULL;
    }
    if (field->kind == FIELD_CHOICE)
        return read_choice(field, value, path, err);
    const char *wanted = string_fault(field->kind, text.data);
    return wanted ? refuse(path, value, wanted, err) : STEAL(value);
}

static json_object *read_array(const struct field *field, json_object *value, const char *path,
                               struct error *err)
{
    bool texts = field->kind == FIELD_TEXTS;
    if (!json_object_is_type(value, json_type_array))
        return refuse(path, value, texts ? "an array of strings" : "an array of objects", err);
    if ((int64_t)js_len(value) < field->min)
        return refuse(path, value, "an array with at least one item", err);
    if (field->max && (int64_t)js_len(value) > field->max) {
        error_set(err, ERROR_TOO_LARGE, "field \"%s\" has %zu items, and the limit is %lld", path,
                  js_len(value), (long long)field->max);
        return NULL;
    }
    enum field_kind text_kind = field->choices ? FIELD_CHOICE : FIELD_TEXT;
    const struct field each = {.kind = texts ? text_kind : FIELD_OBJECT,
                               .flags = field->flags & FIELD_OR_DIGITS,
                               .choices = field->choices,
                               .fields = field->fields};
    AUTO_JS json_object *array = json_object_new_array();
    for (size_t i = 0; i < js_len(value); i++) {
        AUTO_FREE char *item_path = mem_printf("%s[%zu]", path, i);
        json_object *item = field_read(&each, js_at(value, i), item_path, err);
        if (!item)
            return NULL;
        json_object_array_add(array, item);
    }
    return STEAL(array);
}

/* Errors never show a variable's value, which may be a secret. */
static json_object *read_variable(const char *name, json_object *value, const char *path,
                                  struct error *err)
{
    if (!*name || strchr(name, '=')) {
        error_set(err, ERROR_INVALID_JOB, "field \"%.*s\": a variable needs a name without \"=\"",
                  (int)strcspn(path, "="), path);
        return NULL;
    }
    const char *text = json_object_get_string(value);
    if (json_object_is_type(value, json_type_object) ||
        json_object_is_type(value, json_type_array) || strlen(text) < js_bytes(value).len) {
        error_set(err, ERROR_INVALID_JOB,
                  "field \"%s\" must be a number, a boolean or a string without \\u0000", path);
        return NULL;
    }
    return json_object_new_string(text);
}

static json_object *read_map(const struct field *field, json_object *value, const char *path,
                             struct error *err)
{
    static const struct field data = {.kind = FIELD_DATA};
    AUTO_JS json_object *keys = js_sorted_keys(value);
    AUTO_JS json_object *map = json_object_new_object();
    for (size_t i = 0; i < js_len(keys); i++) {
        const char *key = js_str_at(keys, i);
        json_object *member = js_get(value, key);
        if (!member)
            continue;
        AUTO_FREE char *member_path = mem_printf("%s.%.200s", path, key);
        member = field->kind == FIELD_ENV ? read_variable(key, member, member_path, err)
                                          : read_string(&data, member, member_path, err);
        if (!member)
            return NULL;
        js_set(map, key, member);
    }
    return STEAL(map);
}

static json_object *read_object(const struct field *field, json_object *value, const char *path,
                                struct error *err)
{
    if (field->flags & FIELD_OR_CHOICE && json_object_is_type(value, json_type_string))
        return read_string(&(struct field){.kind = FIELD_CHOICE, .choices = field->choices}, value,
                           path, err);
    if (!json_object_is_type(value, json_type_object)) {
        if (field->kind != FIELD_ENV)
            return refuse(path, value, "an object", err);
        error_set(err, ERROR_INVALID_JOB, "field \"%s\" must be an object, as in {\"NAME\": \"1\"}",
                  path);
        return NULL;
    }
    if (field->kind == FIELD_OBJECT) {
        AUTO_FREE char *prefix = mem_printf("%s.", path);
        AUTO_FREE char *what = mem_printf("\"%s\"", path);
        return read_members((const struct field *[]){field->fields(), NULL}, value, prefix, what,
                            err);
    }
    if (field->kind != FIELD_ANY)
        return read_map(field, value, path, err);
    size_t size = js_text(value).len;
    if ((int64_t)size <= field->max)
        return json_object_get(value);
    error_set(err, ERROR_TOO_LARGE, "field \"%s\" is %zu bytes of JSON, and the limit is %lld",
              path, size, (long long)field->max);
    return NULL;
}

json_object *field_read(const struct field *field, json_object *value, const char *path,
                        struct error *err)
{
    switch (field->kind) {
    case FIELD_BOOL:
        return json_object_is_type(value, json_type_boolean)
                   ? json_object_get(value)
                   : refuse(path, value, "true or false, without quotes", err);
    case FIELD_INTEGER:
    case FIELD_SECONDS:
    case FIELD_NUMBER:
        return read_number(field, value, path, err);
    case FIELD_TEXTS:
    case FIELD_OBJECTS:
        return read_array(field, value, path, err);
    case FIELD_ENV:
    case FIELD_CONTENTS:
    case FIELD_ANY:
    case FIELD_OBJECT:
        return read_object(field, value, path, err);
    default:
        return read_string(field, value, path, err);
    }
}

/* The fields of several tables in one list. */
struct roster {
    const struct field *fields[MAX_FIELDS];
    const char *names[MAX_FIELDS + 1];
    size_t count;
};

/* What other tools call a field is often nothing like its name here. NULL if none is near. */
static const char *nearest_field(const char *given, const char *const *names)
{
    static const char *const synonyms[][2] = {
        {"cwd", "workdir"},    {"dir", "workdir"},    {"args", "argv"},      {"input", "stdin"},
        {"script", "command"}, {"filename", "name"},  {"data", "base64"},    {"data", "content"},
        {"file_path", "path"}, {"old_string", "old"}, {"new_string", "new"}, {"replace_all", "all"},
        {"stdin", "data"}};
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (text_equal(given, synonyms[i][0]) && text_in(synonyms[i][1], names))
            return synonyms[i][1];
    const char *nearest = text_nearest(given, names);
    return nearest && text_is_near(given, nearest) ? nearest : NULL;
}

static void refuse_unknown(const struct roster *roster, const char *prefix, const char *given,
                           const char *what, struct error *err)
{
    const char *nearest = nearest_field(given, roster->names);
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < roster->count; i++)
        buf_add_item(&names, roster->names[i]);
    if (nearest)
        error_set(err, ERROR_INVALID_JOB, "unknown field \"%s%.200s\" in %s: did you mean \"%s\"?",
                  prefix, given, what, nearest);
    else
        error_set(err, ERROR_INVALID_JOB, "unknown field \"%s%.200s\" in %s, whose fields are %s",
                  prefix, given, what, buf_text(&names));
}

static bool check_group(const struct roster *roster, enum field_flag flag, json_object *object,
                        const char *what, struct error *err)
{
    size_t members = 0;
    size_t given = 0;
    for (size_t i = 0; i < roster->count; i++) {
        bool member = roster->fields[i]->flags & flag;
        members += member;
        given += member && js_get(object, roster->names[i]);
    }
    if (given == 1 || (given == 0 && (members == 0 || flag == FIELD_EXCLUSIVE)))
        return true;
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < roster->count; i++)
        if (roster->fields[i]->flags & flag)
            buf_printf(&names, "%s\"%s\"", names.len ? ", " : "", roster->names[i]);
    return error_set(err, ERROR_INVALID_JOB, "%s %s one of the fields %s", what,
                     given ? "takes only" : "needs", buf_text(&names));
}

static json_object *read_members(const struct field *const *tables, json_object *object,
                                 const char *prefix, const char *what, struct error *err)
{
    struct roster roster = {0};
    for (; *tables; tables++)
        for (const struct field *field = *tables; field->name && roster.count < MAX_FIELDS;
             field++) {
            roster.fields[roster.count] = field;
            roster.names[roster.count++] = field->name;
        }

    JS_EACH (member, object)
        if (member.value && !text_in(member.key, roster.names)) {
            refuse_unknown(&roster, prefix, member.key, what, err);
            return NULL;
        }

    AUTO_JS json_object *normal = json_object_new_object();
    for (size_t i = 0; i < roster.count; i++) {
        const struct field *field = roster.fields[i];
        json_object *value = js_get(object, field->name);
        if (!value && field->flags & FIELD_REQUIRED) {
            error_set(err, ERROR_INVALID_JOB, "%s needs the field \"%s\"", what, field->name);
            return NULL;
        }
        if (!value)
            continue;
        AUTO_FREE char *path = *prefix ? mem_printf("%s%s", prefix, field->name) : NULL;
        value = field_read(field, value, path ? path : field->name, err);
        if (!value)
            return NULL;
        js_set(normal, field->name, value);
    }
    bool sound = check_group(&roster, FIELD_ONE_OF, object, what, err) &&
                 check_group(&roster, FIELD_EXCLUSIVE, object, what, err);
    return sound ? STEAL(normal) : NULL;
}

json_object *field_read_object(const struct field *const *tables, json_object *object,
                               const char *what, struct error *err)
{
    return read_members(tables, object, "", what, err);
}
