#include "lib/config/setting.h"

#include <math.h>
#include <string.h>

#include "lib/util/text.h"

const struct setting *setting_find(const struct setting *table, const char *name)
{
    for (; table->name; table++)
        if (text_equal(table->name, name))
            return table;
    return NULL;
}

void *setting_member(const struct setting *setting, const void *owner)
{
    return (char *)owner + setting->offset;
}

static bool is_text(const struct setting *setting)
{
    return setting->kind == SETTING_TEXT || setting->kind == SETTING_SECRET;
}

static bool apply_bool(const struct setting *setting, void *owner, const char *text,
                       struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *(bool *)setting_member(setting, owner) = i % 2;
            return true;
        }
    return error_set(err, ERROR_SYSTEM, "%s must be true or false, not \"%s\"", setting->name,
                     text);
}

bool setting_apply(const struct setting *setting, void *owner, const char *text, struct error *err)
{
    if (is_text(setting)) {
        mem_set(setting_member(setting, owner), *text || setting->fallback ? text : NULL);
        return true;
    }
    if (setting->kind == SETTING_BOOL)
        return apply_bool(setting, owner, text, err);
    char *end;
    double number = strtod(text, &end);
    bool is_integer = setting->kind == SETTING_INT;
    if (end == text || *end || !(number >= setting->least && number <= setting->most) ||
        (is_integer && floor(number) != number))
        return error_set(err, ERROR_SYSTEM, "%s must be a %snumber from %.15g to %.15g, not \"%s\"",
                         setting->name, is_integer ? "whole " : "", setting->least, setting->most,
                         text);
    if (is_integer)
        *(int64_t *)setting_member(setting, owner) = (int64_t)number;
    else
        *(double *)setting_member(setting, owner) = number;
    return true;
}

void settings_init(const struct setting *table, void *owner)
{
    struct error err;
    for (; table->name; table++)
        if (table->fallback && !setting_apply(table, owner, table->fallback, &err))
            abort();
}

void settings_free(const struct setting *table, void *owner)
{
    for (; table->name; table++)
        if (is_text(table))
            mem_set(setting_member(table, owner), NULL);
        else if (table->kind == SETTING_WORDS || table->kind == SETTING_OBJECT)
            js_cleanup(setting_member(table, owner));
}

const char *settings_nearest_name(const struct setting *table, const char *const *others,
                                  const char *name)
{
    AUTO_FREE const char **names = NULL;
    for (size_t count = 0; !count || names[count - 1]; count++) {
        names = mem_grow(names, count, sizeof *names);
        names[count] = table->name ? (table++)->name : *others++;
    }
    return text_nearest(name, names);
}

bool setting_is_one_of(const char *name, const char *value, const char *const *choices,
                       struct error *err)
{
    if (text_in(value, choices))
        return true;
    AUTO_BUF struct buf list = {0};
    for (; choices[1]; choices++)
        buf_add_item(&list, *choices);
    return error_set(err, ERROR_SYSTEM, "%s must be %s or %s, not \"%s\"", name, buf_text(&list),
                     *choices, value);
}
