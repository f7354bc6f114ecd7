#include "base/config.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/hosts.h"
#include "proto/job.h"
#include "proto/text.h"

const struct setting config_settings[] = {
#define X(kind, name, ...) {#name, SETTING_##kind, offsetof(struct config, name), __VA_ARGS__},
    CONFIG_SETTINGS(X)
#undef X
        {0},
};

const struct setting profile_settings[] = {
#define X(kind, name, ...) {#name, SETTING_##kind, offsetof(struct profile, name), __VA_ARGS__},
    PROFILE_SETTINGS(X)
#undef X
        {0},
};

const struct setting *setting_find(const struct setting *table, const char *name)
{
    for (; table->name; table++)
        if (text_equal(table->name, name))
            return table;
    return NULL;
}

static void *member(const struct setting *setting, const void *owner)
{
    return (char *)owner + setting->offset;
}

bool setting_apply(const struct setting *setting, void *owner, const char *text, struct error *err)
{
    if (setting->kind == SETTING_TEXT) {
        mem_set(member(setting, owner), text);
        return true;
    }
    char *end;
    double number = strtod(text, &end);
    bool whole = setting->kind == SETTING_INT;
    if (end == text || *end || !(number >= setting->least && number <= setting->most) ||
        (whole && floor(number) != number))
        return error_set(err, ERROR_SYSTEM, "%s must be a %snumber from %.15g to %.15g, not \"%s\"",
                         setting->name, whole ? "whole " : "", setting->least, setting->most, text);
    if (whole)
        *(int64_t *)member(setting, owner) = (int64_t)number;
    else
        *(double *)member(setting, owner) = number;
    return true;
}

static void apply_defaults(const struct setting *table, void *owner)
{
    struct error err;
    for (; table->name; table++)
        if (table->fallback && !setting_apply(table, owner, table->fallback, &err))
            abort();
}

static void free_texts(const struct setting *table, void *owner)
{
    for (; table->name; table++)
        if (table->kind == SETTING_TEXT)
            mem_set(member(table, owner), NULL);
}

struct profile *config_add_profile(struct config *config, const char *name)
{
    config->profiles = mem_grow(config->profiles, config->profile_count, sizeof *config->profiles);
    struct profile *profile = &config->profiles[config->profile_count++];
    *profile = (struct profile){.name = mem_strdup(name)};
    apply_defaults(profile_settings, profile);
    return profile;
}

static char *variable_name(const char *setting)
{
    char *name = mem_printf("BOXFLEET_%s", setting);
    for (char *letter = name; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return name;
}

static const char *given(const json_object *flags, const char *name)
{
    AUTO_FREE char *variable = variable_name(name);
    const char *value = js_str_or(flags, name, getenv(variable));
    return value && *value ? value : NULL;
}

static bool check(const struct config *config, struct error *err)
{
    if (!text_in(config->log_level, (const char *[]){"debug", "info", "warning", "error", NULL}))
        return error_set(err, ERROR_SYSTEM, "log_level must be debug, info, warning or error");
    if (!text_in(config->log_format, (const char *[]){"auto", "text", "json", NULL}))
        return error_set(err, ERROR_SYSTEM, "log_format must be auto, text or json");
    if (config->id && !text_is_word(config->id))
        return error_set(err, ERROR_SYSTEM, "id must be 1 to 64 of A-Z, a-z, 0-9, _ . and -");
    if (!text_in(config->s3_addressing, (const char *[]){"auto", "path", "virtual", NULL}))
        return error_set(err, ERROR_SYSTEM, "s3_addressing must be auto, path or virtual");
    if (!hosts_check(config->url_allow, err))
        return error_prefix(err, "url_allow");
    const char *others[] = {config->jobs_topic, config->control_topic, config->dead_topic};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (text_starts(others[i], config->results_topic))
            return error_set(err, ERROR_SYSTEM,
                             "the topic \"%s\" starts with results_topic, so a job could have its "
                             "result sent there: rename one of them",
                             others[i]);
    return true;
}

bool config_load(struct config *config, const json_object *flags, struct error *err)
{
    *config = (struct config){.kafka = json_object_new_object()};
    apply_defaults(config_settings, config);
    config->file = mem_strdup(given(flags, "config"));
    if (config->file && !config_read_file(config, config->file, err))
        return false;
    for (const struct setting *setting = config_settings; setting->name; setting++) {
        const char *value = given(flags, setting->name);
        if (value && !setting_apply(setting, config, value, err))
            return false;
    }
    if (!config->profile_count)
        config_add_profile(config, DEFAULT_PROFILE);
    return check(config, err);
}

bool config_require(const struct config *config, const char *name, struct error *err)
{
    const struct setting *setting = setting_find(config_settings, name);
    AUTO_FREE char *variable = variable_name(name);
    return *(char **)member(setting, config) ||
           error_set(err, ERROR_SYSTEM,
                     "give --%s or %s (%s). `boxfleet dev` writes the variables to a file", name,
                     variable, setting->help);
}

const struct profile *config_profile(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->profile_count; i++)
        if (text_equal(config->profiles[i].name, name))
            return &config->profiles[i];
    return NULL;
}

static void profile_free(struct profile *profile)
{
    for (size_t i = 0; i < profile->mount_count; i++) {
        free(profile->mounts[i].source);
        free(profile->mounts[i].target);
    }
    free(profile->mounts);
    free(profile->name);
    buf_free(&profile->inert);
    free_texts(profile_settings, profile);
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->profile_count; i++)
        profile_free(&config->profiles[i]);
    free(config->profiles);
    free(config->file);
    free_texts(config_settings, config);
    json_object_put(config->kafka);
    *config = (struct config){0};
}
