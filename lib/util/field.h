/* Checks a JSON object against a table of fields, and writes it again in one normal form. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

enum field_kind {
    FIELD_TEXT,     /* a string without NUL; min and max count bytes */
    FIELD_DATA,     /* any string */
    FIELD_BASE64,   /* a string that decodes */
    FIELD_WORD,     /* see text_is_word */
    FIELD_TOPIC,    /* a name that Kafka accepts */
    FIELD_CHOICE,   /* one of `choices` */
    FIELD_DIGEST,   /* sha256:HEX */
    FIELD_TIME,     /* RFC 3339 */
    FIELD_BOOL,     /* true or false */
    FIELD_INTEGER,  /* from min to max; may be written as a string */
    FIELD_SECONDS,  /* above zero; may be written as a string */
    FIELD_NUMBER,   /* likewise */
    FIELD_TEXTS,    /* an array of FIELD_TEXT, or of `choices`; min and max count items */
    FIELD_ENV,      /* an object of variables */
    FIELD_CONTENTS, /* an object of strings */
    FIELD_ANY,      /* any object; max counts the bytes of its JSON */
    FIELD_OBJECT,   /* an object of `fields` */
    FIELD_OBJECTS,  /* an array of those */
};

enum field_flag {
    FIELD_REQUIRED = 1,
    FIELD_ONE_OF = 2,     /* exactly one of the table's fields with this flag is given */
    FIELD_EXCLUSIVE = 4,  /* at most one of those with this flag */
    FIELD_OR_DIGITS = 8,  /* an integer stands for its digits */
    FIELD_OR_ZERO = 16,   /* for FIELD_SECONDS */
    FIELD_OR_CHOICE = 32, /* a FIELD_OBJECT may be one of `choices` instead */
};

/* A table ends with a row without a name. A max of 0 means none. */
struct field {
    const char *name;
    enum field_kind kind;
    unsigned flags;
    int64_t min;
    int64_t max;
    const char *const *choices;
    const struct field *(*fields)(void); /* of a FIELD_OBJECT, or of each of FIELD_OBJECTS */

    /* For lib/util/message.h. */
    size_t offset;
    int64_t fallback; /* what a missing number reads as */
};

/* Returns the normal form of one value, which is not null. `path` names it in errors. */
json_object *field_read(const struct field *field, json_object *value, const char *path,
                        struct error *err);

/* Returns the normal form of an object whose fields are those of `tables`, a NULL-terminated list:
 * members in table order, maps sorted, nulls gone. `what` names the object in errors. */
json_object *field_read_object(const struct field *const *tables, json_object *object,
                               const char *what, struct error *err);
