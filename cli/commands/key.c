/* boxfleet key */
#include <stdio.h>
#include <string.h>

#include "cli/client/admin.h"
#include "cli/common/output.h"
#include "gateway/core/keys.h"
#include "lib/config/fleets.h"
#include "lib/util/text.h"

#define MAX_NAME 256

static json_object *describe(const json_object *record, const struct config *fleet)
{
    struct api_key key = api_key_read(record);
    key.digest = key.token_secret = NULL;
    json_object *row = api_key_write(&key);
    struct error why;
    if (key.tenant && !fleet_check_tenant(fleet, key.tenant, &why))
        js_set_str(row, "ignored", why.message);
    return row;
}

static bool add_rows(const struct config *fleet, const char *tenant, json_object *rows,
                     struct error *err)
{
    AUTO_STORE struct store *store = store_open(fleet, err);
    AUTO_JS json_object *keys = store ? keys_load(store, err) : NULL;
    JS_EACH (key, keys)
        if (!tenant || text_equal(api_key_read(key.value).tenant, tenant))
            json_object_array_add(rows, describe(key.value, fleet));
    return keys;
}

static bool list(const struct invocation *call, struct error *err)
{
    AUTO_JS json_object *rows = json_object_new_array();
    for (size_t i = 0; i < fleets_count(&call->config); i++)
        if (fleets_include(&call->config, i) &&
            !add_rows(fleets_at(&call->config, i), js_str(call->options, "tenant"), rows, err))
            return false;
    if (js_bool(call->options, "json"))
        print_json(rows);
    else if (!js_len(rows))
        print_line("There are no keys.");
    else
        print_table(rows, COLUMNS({"ID", "id"}, {"TENANT", "tenant"}, {"CREATED", "created_at"},
                                  {"PROFILES", "profiles"}, {"NAME", "name"}));
    for (size_t i = 0; !js_bool(call->options, "json") && i < js_len(rows); i++)
        if (js_get(js_at(rows, i), "ignored"))
            print_line("Key %s is ignored, as %s.", js_str(js_at(rows, i), "id"),
                       js_str(js_at(rows, i), "ignored"));
    return true;
}

static bool read_profiles(const struct invocation *call, json_object **profiles, struct error *err)
{
    AUTO_FREE char *names = mem_strdup(js_str(call->options, "profiles"));
    *profiles = names ? json_object_new_array() : NULL;
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        if (!text_is_word(name))
            return error_set(err, ERROR_SYSTEM,
                             "--profiles takes names with commas between them, and \"%s\" is none",
                             name);
        js_push_str(*profiles, name);
    }
    return true;
}

/* The key is printed last, so that a script that reads it can use it at once. */
static bool create(const struct invocation *call, struct error *err)
{
    struct api_key key = {.tenant = option_tenant(call, err),
                          .name = js_str(call->options, "name")};
    AUTO_JS json_object *profiles = NULL;
    if (!key.tenant || !read_profiles(call, &profiles, err))
        return false;
    if (key.name && (strlen(key.name) > MAX_NAME || !utf8_valid(bytes_of(key.name))))
        return error_set(err, ERROR_SYSTEM, "--name takes up to %d bytes of UTF-8", MAX_NAME);
    if (!fleet_check_tenant(&call->config, key.tenant, err))
        return false;
    AUTO_STORE struct store *store = store_open(&call->config, err);
    AUTO_ADMIN struct admin admin = {0};
    if (!store || !admin_open(&admin, call, ADMIN_TIMEOUT_SEC, err))
        return false;
    key.profiles = profiles;
    AUTO_FREE char *secret = keys_create(store, &key, err);
    char id[KEY_ID_SIZE];
    if (!secret)
        return false;
    key.id = key_id_of(secret, id);
    if (!admin_await_keys(&admin, err))
        return error_prefix(err, "the key %s is stored but not shown, so revoke it", id);
    AUTO_JS json_object *shown = api_key_write(&key);
    js_set_str(shown, "key", secret);
    if (js_bool(call->options, "json"))
        print_json(shown);
    else
        puts(secret);
    return true;
}

/* It tells the gateways in any case, since an earlier try may have failed to. */
static bool revoke_in(const struct invocation *call, const struct config *fleet, const char *id,
                      size_t *count, struct error *err)
{
    AUTO_STORE struct store *store = store_open(fleet, err);
    AUTO_ADMIN struct admin admin = {0};
    struct invocation in_fleet = {call->options, call->words, *fleet};
    return store && admin_open(&admin, &in_fleet, ADMIN_TIMEOUT_SEC, err) &&
           keys_remove(store, id, NULL, count, err) &&
           (admin_await_keys(&admin, err) || error_prefix(err, "a gateway may still take the key"));
}

/* One fleet's outage does not keep it from the others. */
static bool revoke_key(const struct invocation *call, const char *given, struct error *err)
{
    char derived[KEY_ID_SIZE];
    const char *id = key_is_secret(given) ? key_id_of(given, derived) : given;
    bool was_found = false;
    struct error failure = {0};
    for (size_t i = 0; i < fleets_count(&call->config); i++) {
        const struct config *fleet = fleets_at(&call->config, i);
        size_t count = 0;
        if (fleets_include(&call->config, i) && !revoke_in(call, fleet, id, &count, err)) {
            if (fleet->fleet_name)
                error_prefix(err, "fleet %s", fleet->fleet_name);
            failure = *err;
        }
        was_found = was_found || count;
    }
    *err = failure;
    if (failure.code)
        return false;
    if (!was_found)
        return error_set(err, ERROR_NOT_FOUND, "there is no key %.16s: see `boxfleet key list`",
                         id);
    print_line("Key %s is revoked.", id);
    return true;
}

int command_key(struct invocation *call, struct error *err)
{
    const char *verb = js_str_at(call->words, 0);
    bool revokes = text_equal(verb, "revoke");
    if (!text_in(verb, (const char *[]){"create", "list", "revoke", NULL}) ||
        js_len(call->words) != 1U + revokes)
        return usage_error(err, "give `key create`, `key list` or `key revoke ID`");
    bool is_done = revokes                    ? revoke_key(call, js_str_at(call->words, 1), err)
                   : text_equal(verb, "list") ? list(call, err)
                                              : create(call, err);
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
