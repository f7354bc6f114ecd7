#include "lib/config/secrets.h"

#include <ctype.h>
#include <string.h>

#include "lib/net/headers.h"
#include "lib/net/hosts.h"
#include "lib/net/url_path.h"
#include "lib/util/base64.h"
#include "lib/util/text.h"

#define MAX_VALUE_BYTES (16 * KIB)
#define MAX_HOST_BYTES 253
#define HTTPS_PORT 443

const struct setting secret_settings[] = {
    {"host", SETTING_TEXT, offsetof(struct secret, host)},
    {"port", SETTING_INT, offsetof(struct secret, port), "443", 1, 65535},
    {"path", SETTING_TEXT, offsetof(struct secret, path)},
    {"header", SETTING_TEXT, offsetof(struct secret, header), "Authorization"},
    {"scheme", SETTING_TEXT, offsetof(struct secret, scheme)},
    {"user", SETTING_TEXT, offsetof(struct secret, user)},
    {"value", SETTING_SECRET, offsetof(struct secret, value)},
    {"value_file", SETTING_TEXT, offsetof(struct secret, value_file)},
    {"ca_file", SETTING_TEXT, offsetof(struct secret, ca_file)},
    {0},
};

static bool is_line(const char *text)
{
    while (*text && !iscntrl((unsigned char)*text))
        text++;
    return !*text;
}

static bool is_value(const char *text)
{
    return is_line(text) && strlen(text) <= MAX_VALUE_BYTES;
}

static bool is_file_or_null(const char *path)
{
    return !path || (*path == '/' && is_line(path));
}

static bool is_host(const char *host)
{
    struct error ignored;
    return host && *host != '*' && strlen(host) <= MAX_HOST_BYTES &&
           hosts_check_rule(host, &ignored);
}

static bool is_prefix(const char *path)
{
    return *path == '/' && !strpbrk(path, "? ") && url_path_is_unambiguous(bytes_of(path));
}

/* Quotes nothing, as a value may have been put under the wrong key. */
static const char *find_mistake(const struct secret *secret)
{
    if (!is_host(secret->host))
        return "host must be one host name or IP address, with no wildcard, scheme, port or path";
    if (secret->path && strchr(secret->path, '*'))
        return "path takes no wildcard, and covers all that is below it";
    if (secret->path && !is_prefix(secret->path))
        return "path must start with /, be written as in a URL, and have no query, dot segment, "
               "semicolon, backslash or character outside ASCII";
    if (!headers_is_token(secret->header))
        return "header must be only the name of a header, such as Authorization";
    if (headers_is_per_hop(secret->header) || strcasecmp(secret->header, "Host") == 0)
        return "header must not be one that routes or frames a request, such as Host";
    if (secret->scheme && secret->user)
        return "give scheme or user, not both: user implies the scheme Basic";
    if (secret->scheme && !headers_is_token(secret->scheme))
        return "scheme must be one word, such as Bearer";
    if (text_equal(secret->scheme, "https") || text_equal(secret->scheme, "http"))
        return "scheme is the word before the value, such as Bearer, and not that of a URL";
    if (secret->user && (strchr(secret->user, ':') || !is_value(secret->user)))
        return "user must be one line without a colon";
    if (!secret->value == !secret->value_file)
        return "give either value_file or value";
    if (secret->value && !is_value(secret->value))
        return "value must be one line of at most 16 KiB";
    if (secret->value && text_starts(secret->value, "${") && text_ends(secret->value, "}"))
        return "value expands no variables: put the secret in a file, and give value_file";
    if (!is_file_or_null(secret->value_file) || !is_file_or_null(secret->ca_file))
        return "value_file and ca_file must be absolute paths";
    return NULL;
}

static void normalize(struct secret *secret)
{
    const char *host = secret->host + (*secret->host == '[');
    char *bare = mem_strndup(host, strcspn(host, "]") - text_ends(host, "."));
    for (char *at = bare; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    free(secret->host);
    secret->host = bare;
    if (text_equal(secret->path, "/"))
        mem_set(&secret->path, NULL);
}

static size_t path_length(const struct secret *secret)
{
    return secret->path ? strlen(secret->path) : 0;
}

static bool has_twin(const struct secret_list *list, const struct secret *secret)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct secret *other = &list->items[i];
        if (secret_is_for(other, secret->host, secret->port) &&
            text_equal(other->path, secret->path) && strcasecmp(other->header, secret->header) == 0)
            return true;
    }
    return false;
}

bool secrets_add(struct secret_list **slot, struct secret *secret, struct error *err)
{
    const char *mistake = find_mistake(secret);
    if (mistake)
        return error_set(err, ERROR_SYSTEM, "secrets: %s", mistake);
    normalize(secret);
    if (!*slot)
        *slot = mem_alloc(sizeof **slot);
    struct secret_list *list = *slot;
    if (list->count == MAX_SECRETS)
        return error_set(err, ERROR_SYSTEM, "secrets takes at most %d items", MAX_SECRETS);
    if (has_twin(list, secret))
        return error_set(err, ERROR_SYSTEM,
                         "secrets: an earlier item has the same host, port, path and header");
    list->items = mem_grow(list->items, list->count, sizeof *list->items);
    size_t at = list->count++;
    for (; at && path_length(&list->items[at - 1]) < path_length(secret); at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = *secret;
    *secret = (struct secret){0};
    return true;
}

void secrets_free(struct secret_list *list)
{
    if (!list)
        return;
    for (size_t i = 0; i < list->count; i++)
        settings_free(secret_settings, &list->items[i]);
    free(list->items);
    free(list);
}

/* `seen` maps each server to its ca_file. */
static bool check_ca_files(const struct secret_list *list, json_object *seen, struct error *err)
{
    for (size_t i = 0; list && i < list->count; i++) {
        AUTO_FREE char *server = secret_server(&list->items[i]);
        const char *ca_file = list->items[i].ca_file ? list->items[i].ca_file : "";
        if (!text_equal(js_str_or(seen, server, ca_file), ca_file))
            return error_set(err, ERROR_SYSTEM,
                             "secrets: all items for %s must have the same ca_file, or none",
                             server);
        js_set_str(seen, server, ca_file);
    }
    return true;
}

bool secrets_check_ca_files(const struct config *config, struct error *err)
{
    AUTO_JS json_object *seen = json_object_new_object();
    for (size_t i = 0; i < config->profile_count; i++)
        if (!check_ca_files(config->profiles[i].secrets, seen, err))
            return error_prefix(err, "profile %s", config->profiles[i].name);
    for (size_t i = 0; i < config->tenant_count; i++)
        if (!check_ca_files(config->tenants[i].secrets, seen, err))
            return error_prefix(err, "tenant %s", config->tenants[i].name);
    return true;
}

bool config_has_secrets(const struct config *config)
{
    bool found = false;
    for (size_t i = 0; i < config->profile_count; i++)
        found = found || config->profiles[i].secrets;
    for (size_t i = 0; i < config->tenant_count; i++)
        found = found || config->tenants[i].secrets;
    return found;
}

const struct secret_list *secrets_of_tenant(const struct config *config, const char *tenant)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (text_equal(config->tenants[i].name, tenant))
            return config->tenants[i].secrets;
    return NULL;
}

bool secrets_have_allowed_host(const struct secret_list *list, const char *rules)
{
    for (size_t i = 0; list && i < list->count; i++)
        if (hosts_allow_name(rules, list->items[i].host))
            return true;
    return false;
}

bool secret_is_for(const struct secret *secret, const char *host, int64_t port)
{
    return secret->port == port && hosts_allow_name(secret->host, host);
}

char *secret_server(const struct secret *secret)
{
    AUTO_BUF struct buf server = {0};
    buf_printf(&server, strchr(secret->host, ':') ? "[%s]" : "%s", secret->host);
    if (secret->port != HTTPS_PORT)
        buf_printf(&server, ":%d", (int)secret->port);
    return buf_steal(&server);
}

static bool starts_with_scheme(const char *value, const char *scheme)
{
    return scheme && strncasecmp(value, scheme, strlen(scheme)) == 0 &&
           value[strlen(scheme)] == ' ';
}

char *secret_read(const struct secret *secret, struct error *err)
{
    AUTO_FREE char *value =
        secret->value ? mem_strdup(secret->value) : config_read_text(secret->value_file, err);
    if (!value)
        return NULL;
    if (!is_value(value)) {
        error_set(err, ERROR_SYSTEM, "%s is not one line of at most 16 KiB", secret->value_file);
        return NULL;
    }
    if (!secret->user)
        return !secret->scheme || starts_with_scheme(value, secret->scheme)
                   ? STEAL(value)
                   : mem_printf("%s %s", secret->scheme, value);
    AUTO_FREE char *pair = mem_printf("%s:%s", secret->user, value);
    AUTO_BUF struct buf basic = {0};
    buf_add_text(&basic, "Basic ");
    base64_encode(&basic, bytes_of(pair));
    return buf_steal(&basic);
}
