#include "lib/config/fleets.h"

#include <string.h>

#include "lib/config/config_internal.h"
#include "lib/util/text.h"

const char *const fleet_keys[] = {
    "tenants",       "blobs",         "redis",      "redis_prefix", "brokers", "jobs_topic",
    "results_topic", "control_topic", "dead_topic", "group",        NULL};
static const char *const *const own_settings = fleet_keys + 1;

struct fleet_list *fleets_new(void)
{
    struct fleet_list *list = mem_alloc(sizeof *list);
    *list = (struct fleet_list){json_object_new_object(), json_object_new_object()};
    return list;
}

static char **member_of(const struct config *config, const char *setting)
{
    return setting_member(setting_find(config_settings, setting), config);
}

size_t fleets_count(const struct config *config)
{
    return config->fleets ? config->fleets->count : 1;
}

const struct config *fleets_at(const struct config *config, size_t index)
{
    return config->fleets ? &config->fleets->configs[index] : config;
}

const char *fleet_name(const struct config *config)
{
    return config->fleet_name ? config->fleet_name : DEFAULT_FLEET;
}

char *fleet_list_others(const struct config *config)
{
    struct buf names = {0};
    for (size_t i = 0; i < fleets_count(config); i++)
        if (!text_equal(fleet_name(fleets_at(config, i)), fleet_name(config)))
            buf_add_item(&names, fleet_name(fleets_at(config, i)));
    return names.data;
}

json_object *fleets_listed_tenants(const struct config *config)
{
    return config->fleets ? js_sorted_keys(config->fleets->by_tenant) : NULL;
}

static const char *fleet_name_of_tenant(const struct config *config, const char *tenant)
{
    return js_str_or(config->fleets ? config->fleets->by_tenant : NULL, tenant, DEFAULT_FLEET);
}

static const struct config *find(const struct config *config, const char *name)
{
    for (size_t i = 0; i < fleets_count(config); i++)
        if (text_equal(fleet_name(fleets_at(config, i)), name))
            return fleets_at(config, i);
    return NULL;
}

const struct config *fleets_of_tenant(const struct config *config, const char *tenant)
{
    return find(config, fleet_name_of_tenant(config, tenant));
}

bool fleet_has_tenant(const struct config *config, const char *tenant)
{
    return !config->fleets || text_equal(fleet_name(config), fleet_name_of_tenant(config, tenant));
}

bool fleet_check_tenant(const struct config *config, const char *tenant, struct error *err)
{
    return fleet_has_tenant(config, tenant) ||
           error_set(err, ERROR_SYSTEM, "the tenant %s is in the fleet %s, not in %s", tenant,
                     fleet_name_of_tenant(config, tenant), fleet_name(config));
}

bool fleets_include(const struct config *config, size_t index)
{
    return !config->fleet_name ||
           text_equal(config->fleet_name, fleets_at(config, index)->fleet_name);
}

static void choose(struct config *config, const struct config *fleet)
{
    for (const char *const *key = own_settings; *key; key++)
        mem_set(member_of(config, *key), *member_of(fleet, *key));
    mem_set(&config->fleet, fleet->fleet);
    js_replace(&config->origins, json_object_get(fleet->origins));
    config->fleet_name = fleet->fleet_name;
    config_build_routes(config);
}

void fleets_choose_by_tenant(struct config *config, const char *tenant)
{
    if (config->fleets && !config->fleet_name)
        choose(config, fleets_of_tenant(config, tenant));
}

/* It borrows from `top` all but own_settings, `fleet`, the origins and the routes. */
static struct config *add_fleet(const struct config *top, const char *name)
{
    struct config *fleet = &top->fleets->configs[top->fleets->count++];
    *fleet = *top;
    for (const char *const *key = own_settings; *key; key++)
        *member_of(fleet, *key) = mem_strdup(*member_of(top, *key));
    fleet->fleet_name = name;
    fleet->fleet = NULL;
    fleet->origins = js_copy(top->origins);
    fleet->routes = NULL;
    return fleet;
}

char *prefix_without_braces(const char *prefix)
{
    AUTO_BUF struct buf plain = {0};
    for (; *prefix; prefix++)
        if (!strchr("{}", *prefix))
            buf_add_char(&plain, *prefix);
    return mem_strdup(buf_text(&plain));
}

/* "bf:" and "{bf}:" both become "{NAME.bf}:". */
static char *derive_prefix(const char *name, const char *top_prefix)
{
    AUTO_FREE char *plain = prefix_without_braces(top_prefix);
    int len = (int)strlen(plain) - text_ends(top_prefix, ":");
    return mem_printf("{%s.%.*s}:", name, len, plain);
}

/* Defaults are made from the top's names, so that two installations which share servers do not
 * collide when both have a fleet of the same name. */
static char *setting_of(const struct config *top, const char *name, const json_object *entry,
                        const char *key)
{
    const char *inherited = *member_of(top, key);
    if (js_get(entry, key))
        return mem_strdup(js_str(entry, key));
    if (text_equal(key, "redis_prefix"))
        return derive_prefix(name, inherited);
    bool is_name = text_ends(key, "_topic") || text_equal(key, "group");
    return is_name ? mem_printf("%s.%s", name, inherited) : mem_strdup(inherited);
}

static void add_entry(const struct config *top, const char *name, const json_object *entry)
{
    struct config *fleet = add_fleet(top, name);
    AUTO_FREE char *entry_path = mem_printf("fleets.%s", name);
    for (const char *const *key = own_settings; *key; key++) {
        AUTO_FREE char *value = setting_of(top, name, entry, *key);
        AUTO_FREE char *path = mem_printf("%s.%s", entry_path, *key);
        const char *origin = js_str_or(top->origins, path, js_str(top->origins, entry_path));
        if (js_get(entry, *key) || !text_equal(value, *member_of(top, *key)))
            js_set_str(fleet->origins, *key, origin);
        mem_set(member_of(fleet, *key), value);
    }
}

/* A misspelt name must not start a daemon of the default fleet. */
static bool choose_by_setting(struct config *config, const char *in_file, struct error *err)
{
    const struct config *chosen = config->fleet ? find(config, config->fleet) : NULL;
    if (chosen)
        choose(config, chosen);
    if (chosen || text_equal(config->fleet, in_file) || !config->fleet)
        return true;
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < fleets_count(config); i++)
        buf_add_item(&names, fleet_name(fleets_at(config, i)));
    error_set(err, ERROR_SYSTEM, "there is no fleet \"%s\": %s has %s", config->fleet, config->file,
              buf_text(&names));
    return config_prefix_origin(config, "fleet", err);
}

bool fleets_load(struct config *config, const char *fleet_in_file, struct error *err)
{
    struct fleet_list *list = config->fleets;
    if (!list)
        return true;
    list->configs = mem_alloc((js_len(list->entries) + 1) * sizeof *list->configs);
    struct config *first = add_fleet(config, DEFAULT_FLEET);
    JS_EACH (entry, list->entries)
        add_entry(config, entry.key, entry.value);
    if (fleet_in_file && !find(config, fleet_in_file))
        first->fleet = mem_strdup(fleet_in_file);
    for (size_t i = 0; i < list->count; i++) {
        config_build_routes(&list->configs[i]);
        if (!config_check(&list->configs[i], err))
            return false;
    }
    return fleets_check(config, err) && choose_by_setting(config, fleet_in_file, err);
}

void fleets_free(struct fleet_list *list)
{
    if (!list)
        return;
    for (size_t i = 0; i < list->count; i++) {
        struct config *fleet = &list->configs[i];
        for (const char *const *key = own_settings; *key; key++)
            free(*member_of(fleet, *key));
        free(fleet->fleet);
        free(fleet->routes);
        json_object_put(fleet->origins);
    }
    free(list->configs);
    json_object_put(list->entries);
    json_object_put(list->by_tenant);
    free(list);
}
