#include "lib/redis/redis_address.h"

#include <stdio.h>
#include <string.h>

#include "lib/net/connect.h"
#include "lib/net/tls.h"
#include "lib/net/url.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define SENTINEL_SCHEME "redis+sentinel://"

static char *part_if_any(CURLU *url, CURLUPart part)
{
    AUTO_FREE char *text = url_part(url, part, CURLU_URLDECODE);
    return text && *text ? STEAL(text) : NULL;
}

static bool read_endpoint(struct endpoint *endpoint, CURLU *url, const char *default_port)
{
    AUTO_FREE char *host = url ? part_if_any(url, CURLUPART_HOST) : NULL;
    AUTO_FREE char *port = url ? part_if_any(url, CURLUPART_PORT) : NULL;
    if (!host || strlen(host) >= sizeof endpoint->host)
        return false;
    int bracket = *host == '[';
    snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)strlen(host) - 2 * bracket,
             host + bracket);
    snprintf(endpoint->port, sizeof endpoint->port, "%s", port ? port : default_port);
    return true;
}

static bool read_login(struct redis_address *address, CURLU *url, const char *database)
{
    address->login.user = part_if_any(url, CURLUPART_USER);
    address->login.password = part_if_any(url, CURLUPART_PASSWORD);
    address->database = *database ? mem_strdup(database) : NULL;
    return !database[strspn(database, "0123456789")];
}

static bool read_server(struct redis_address *address, const char *text)
{
    AUTO_URL CURLU *url = text_starts(text, "redis://") ? url_parse(text) : NULL;
    AUTO_FREE char *path = url ? part_if_any(url, CURLUPART_PATH) : NULL;
    if (!path || strpbrk(text, "?#") || !read_endpoint(&address->server, url, "6379"))
        return false;
    AUTO_FREE char *host = part_if_any(url, CURLUPART_HOST);
    address->shown = mem_printf("%s:%s", host, address->server.port);
    return read_login(address, url, path + 1);
}

static bool read_sentinel_login(struct redis_address *address, CURLU *url)
{
    AUTO_FREE char *query = url_part(url, CURLUPART_QUERY, 0);
    for (char *rest = query, *value; (value = strsep(&rest, "&"));) {
        const char *name = strsep(&value, "=");
        char **slot = text_equal(name, "sentinel_user")       ? &address->sentinels.login.user
                      : text_equal(name, "sentinel_password") ? &address->sentinels.login.password
                                                              : NULL;
        if (!slot || *slot || !value || !(*slot = url_unescape(value, false)))
            return false;
    }
    return true;
}

/* A URL has one host, so the list is split off, and each of its items is read as a URL of its own.
 */
static bool read_sentinels(struct redis_address *address, const char *text)
{
    const char *end = text + strcspn(text, "/?#");
    const char *login_end = memrchr(text, '@', (size_t)(end - text));
    const char *start = login_end ? login_end + 1 : text;
    AUTO_FREE char *hosts = mem_strndup(start, (size_t)(end - start));
    AUTO_FREE char *others = mem_printf("redis://%.*shost%s", (int)(start - text), text, end);
    AUTO_URL CURLU *url = url_parse(others);
    AUTO_FREE char *path = url ? part_if_any(url, CURLUPART_PATH) : NULL;
    if (!path)
        return false;
    char *database = path + 1;
    address->sentinels.name = mem_strdup(strsep(&database, "/"));
    address->shown = mem_printf("%s/%s", hosts, address->sentinels.name);

    for (char *rest = hosts, *host; (host = strsep(&rest, ","));) {
        AUTO_FREE char *alone = mem_printf("redis://%s", host);
        AUTO_URL CURLU *sentinel = url_parse(alone);
        if (address->sentinels.count == MAX_SENTINELS ||
            !read_endpoint(&address->sentinels.at[address->sentinels.count++], sentinel, "26379"))
            return false;
    }
    return *address->sentinels.name && read_login(address, url, database ? database : "") &&
           read_sentinel_login(address, url);
}

static bool read_url(struct redis_address *address, const char *text, struct error *err)
{
    if (text_starts(text, "unix:///") && !strchr(text, '?')) {
        address->socket_path = mem_strdup(text + strlen("unix://"));
        address->shown = mem_strdup(text);
        return true;
    }
    if (text_starts(text, SENTINEL_SCHEME) ? read_sentinels(address, text + strlen(SENTINEL_SCHEME))
                                           : read_server(address, text))
        return true;
    return error_set(
        err, ERROR_SYSTEM,
        "setting \"redis\" must look like "
        "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], unix:///PATH, or with up "
        "to %d sentinels " SENTINEL_SCHEME "[[USER]:PASSWORD@]HOST[:PORT][,...]/NAME[/DATABASE]"
        "[?sentinel_password=PASSWORD[&sentinel_user=USER]]. For TLS, start with rediss",
        MAX_SENTINELS);
}

static bool set_up_tls(struct redis_address *address, const struct config *config,
                       struct error *err)
{
    CLEANUP(tls_keys_free) struct tls_keys keys = {0};
    const struct {
        const char *key;
        const char *path;
        struct buf *pem;
    } files[] = {{"redis_ca_file", config->redis_ca_file, &keys.authority},
                 {"redis_cert_file", config->redis_cert_file, &keys.certificate},
                 {"redis_key_file", config->redis_key_file, &keys.key}};
    bool is_secure = text_starts(config->redis, "rediss");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (!files[i].path)
            continue;
        AUTO_FREE char *pem = is_secure ? config_read_text(files[i].path, err) : NULL;
        if (!is_secure)
            error_set(err, ERROR_SYSTEM,
                      "%s is for TLS, but setting \"redis\" does not start with rediss",
                      files[i].key);
        if (!pem)
            return config_prefix_origin(config, files[i].key, err);
        buf_add_text(files[i].pem, pem);
    }
    if (is_secure && !(address->tls = tls_context_new(&keys, err)))
        return error_prefix(err, "TLS for Redis");
    return true;
}

/* Fills in what the URL has left out. `name` starts the names of the settings. */
static bool add_login(struct redis_login *login, const struct config *config, const char *name,
                      const char *user, struct error *err)
{
    AUTO_FREE char *key = mem_printf("%s_password", name);
    AUTO_FREE char *password = NULL;
    if (!config_secret(config, key, &password, err))
        return false;
    if ((user && login->user) || (password && login->password))
        return error_set(err, ERROR_SYSTEM,
                         "give %s_%s or have it in the URL of \"redis\", not both", name,
                         user && login->user ? "user" : "password");
    if (user)
        login->user = mem_strdup(user);
    if (password)
        login->password = STEAL(password);
    if (login->user && !login->password)
        return error_set(err, ERROR_SYSTEM, "a user of Redis needs a password: give %s or %s_file",
                         key, key);
    return true;
}

bool redis_address_parse(struct redis_address *address, const struct config *config,
                         struct error *err)
{
    AUTO_FREE char *plain = text_starts(config->redis, "rediss")
                                ? mem_printf("redis%s", config->redis + strlen("rediss"))
                                : mem_strdup(config->redis);
    *address = (struct redis_address){0};
    if ((read_url(address, plain, err) || config_prefix_origin(config, "redis", err)) &&
        add_login(&address->login, config, "redis", config->redis_user, err) &&
        add_login(&address->sentinels.login, config, "redis_sentinel", config->redis_sentinel_user,
                  err) &&
        set_up_tls(address, config, err))
        return true;
    redis_address_free(address);
    return false;
}

bool redis_address_connect(const struct redis_address *address, const struct endpoint *endpoint,
                           int timeout_sec, struct transport *transport, struct error *err)
{
    *transport = (struct transport){
        address->socket_path ? connect_unix(address->socket_path, timeout_sec, err)
                             : connect_tcp(endpoint->host, endpoint->port, timeout_sec, err)};
    if (transport->fd >= 0 && (!address->tls || tls_start(transport, address->tls, endpoint->host,
                                                          clock_ms() + timeout_sec * 1000LL, err)))
        return true;
    transport_close(transport);
    return false;
}

void redis_address_free(struct redis_address *address)
{
    tls_context_free(address->tls);
    free(address->socket_path);
    free(address->login.user);
    free(address->login.password);
    free(address->database);
    free(address->shown);
    free(address->sentinels.name);
    free(address->sentinels.login.user);
    free(address->sentinels.login.password);
    *address = (struct redis_address){0};
}

const char *redis_cure(const char *error)
{
    /* The first row whose text is in the error applies. */
    static const struct {
        const char *text;
        const char *cure;
        const char *for_sentinels;
    } cures[] = {
        {"LAYOUT_OLD", "upgrade the fleet: drain and stop the earlier release's daemons, and a "
                       "daemon of this one migrates the keys"},
        {"LAYOUT", "upgrade boxfleet here"},
        {"MOVED", "point `redis` at the Cluster's primary that has the slot of redis_prefix"},
        {"same slot", "in a Cluster, give redis_prefix a hash tag, as in \"{bf}:\""},
        {"mismatch", "reach it by a name that its certificate has"},
        {"has expired", "renew its certificate"},
        {"certificate verify failed", "name its authority in redis_ca_file"},
        {"alert", "give a certificate that it trusts in redis_cert_file and redis_key_file"},
        {"starting TLS", "if this port takes no TLS, start `redis` with redis, not rediss"},
        {"NOPERM", "allow this user that, as docs/connections.md lists"},
        {"without any password", "give no password"},
        {"AUTH", "give the right user and password", "give the right sentinel_password"},
        {"WRONGPASS", "give the right user and password", "give the right sentinel_password"},
        {"reset by peer", "if this port needs TLS, start `redis` with rediss, and give the "
                          "certificate that it asks for"},
        {"connecting", "start it, or correct `redis`",
         "start the sentinels, or correct their addresses in `redis`"},
        {"No such master", "correct the primary's name in `redis`"},
    };
    for (size_t i = 0; i < COUNT_OF(cures); i++)
        if (strstr(error, cures[i].text))
            return cures[i].for_sentinels && strstr(error, "no sentinel") ? cures[i].for_sentinels
                                                                          : cures[i].cure;
    return NULL;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return text_equal(a->host, b->host) && text_equal(a->port, b->port);
}
