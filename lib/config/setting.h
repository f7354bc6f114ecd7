/* Table-driven settings: named members of a struct that are parsed from text. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

#define SETTING_TYPE_TEXT char *
#define SETTING_TYPE_SECRET char * /* text that no message may quote */
#define SETTING_TYPE_INT int64_t
#define SETTING_TYPE_NUMBER double
#define SETTING_TYPE_SECONDS double
#define SETTING_TYPE_BOOL bool
#define SETTING_TYPE_WORDS json_object * /* a non-empty array of strings */
#define SETTING_TYPE_OBJECT json_object *
#define SETTING_MEMBER(kind, name, ...) SETTING_TYPE_##kind name;

enum setting_kind {
    SETTING_TEXT,
    SETTING_SECRET,
    SETTING_INT,
    SETTING_NUMBER,
    SETTING_SECONDS,
    SETTING_BOOL,
    SETTING_WORDS,
    SETTING_OBJECT
};

struct setting {
    const char *name; /* NULL ends a table */
    enum setting_kind kind;
    size_t offset;
    const char *fallback;
    double least;
    double most;
    const char *help;
};

void settings_init(const struct setting *table, void *owner);
void settings_free(const struct setting *table, void *owner);

/* The name nearest to `name` among the table's and the NULL-terminated `others`. */
const char *settings_nearest_name(const struct setting *table, const char *const *others,
                                  const char *name);

const struct setting *setting_find(const struct setting *table, const char *name);
void *setting_member(const struct setting *setting, const void *owner);

/* For all kinds but WORDS and OBJECT. Empty text unsets a setting that has no default. */
bool setting_apply(const struct setting *setting, void *owner, const char *text, struct error *err);

/* Fails unless `value` is among the NULL-terminated choices. The error lists them. */
bool setting_is_one_of(const char *name, const char *value, const char *const *choices,
                       struct error *err);
