#include "lib/redis/redis_address.h"

#include <stdio.h>
#include <string.h>

#include "lib/net/connect.h"
#include "lib/net/tls.h"
#include "lib/net/url.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define SENTINEL_SCHEME "redis+sentinel://"
#define CLUSTER_SCHEME "redis+cluster://"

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
    if (!path || strpbrk(text, "?#") || !read_endpoint(address->seeds.at, url, "6379"))
        return false;
    address->seeds.count = 1;
    AUTO_FREE char *host = part_if_any(url, CURLUPART_HOST);
    address->shown = mem_printf("%s:%s", host, address->seeds.at[0].port);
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
 * Returns the rest as a URL, or NULL. Sets address->shown to the list. */
static CURLU *read_hosts(struct redis_address *address, const char *text, const char *default_port,
                         struct endpoint_list *list)
{
    const char *end = text + strcspn(text, "/?#");
    const char *login_end = memrchr(text, '@', (size_t)(end - text));
    const char *start = login_end ? login_end + 1 : text;
    AUTO_FREE char *hosts = mem_strndup(start, (size_t)(end - start));
    address->shown = mem_strdup(hosts);
    for (char *rest = hosts, *host; (host = strsep(&rest, ","));) {
        AUTO_FREE char *alone = mem_printf("redis://%s", host);
        AUTO_URL CURLU *url = url_parse(alone);
        if (list->count == MAX_HOSTS || !read_endpoint(&list->at[list->count++], url, default_port))
            return NULL;
    }
    AUTO_FREE char *others = mem_printf("redis://%.*shost%s", (int)(start - text), text, end);
    return url_parse(others);
}

static bool read_sentinels(struct redis_address *address, const char *text)
{
    AUTO_URL CURLU *url = read_hosts(address, text, "26379", &address->sentinels.hosts);
    AUTO_FREE char *path = url ? part_if_any(url, CURLUPART_PATH) : NULL;
    if (!path)
        return false;
    char *database = path + 1;
    AUTO_FREE char *hosts = STEAL(address->shown);
    address->sentinels.name = mem_strdup(strsep(&database, "/"));
    address->shown = mem_printf("%s/%s", hosts, address->sentinels.name);
    return *address->sentinels.name && read_login(address, url, database ? database : "") &&
           read_sentinel_login(address, url);
}

static bool read_cluster(struct redis_address *address, const char *text)
{
    AUTO_URL CURLU *url = read_hosts(address, text, "6379", &address->seeds);
    AUTO_FREE char *path = url ? part_if_any(url, CURLUPART_PATH) : NULL;
    address->is_cluster = true;
    return path && !strpbrk(text, "?#") && read_login(address, url, path + 1);
}

static bool read_hosts_url(struct redis_address *address, const char *text)
{
    if (text_starts(text, SENTINEL_SCHEME))
        return read_sentinels(address, text + strlen(SENTINEL_SCHEME));
    if (text_starts(text, CLUSTER_SCHEME))
        return read_cluster(address, text + strlen(CLUSTER_SCHEME));
    return read_server(address, text);
}

static bool read_url(struct redis_address *address, const char *text, struct error *err)
{
    if (text_starts(text, "unix:///") && !strchr(text, '?')) {
        address->socket_path = mem_strdup(text + strlen("unix://"));
        address->shown = mem_strdup(text);
        address->seeds.count = 1;
        return true;
    }
    if (read_hosts_url(address, text))
        return true;
    if (strchr(text, ' '))
        return error_set(err, ERROR_SYSTEM,
                         "setting \"redis\" has a space: remove it, or in a password write %%20");
    return error_set(
        err, ERROR_SYSTEM,
        "setting \"redis\" must look like "
        "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], unix:///PATH, or with up to %d "
        "hosts " CLUSTER_SCHEME "[[USER]:PASSWORD@]HOST[:PORT][,...] or " SENTINEL_SCHEME
        "[[USER]:PASSWORD@]HOST[:PORT][,...]/NAME[/DATABASE]"
        "[?sentinel_password=PASSWORD[&sentinel_user=USER]]. For TLS, start with rediss",
        MAX_HOSTS);
}

bool redis_address_parse(struct redis_address *address, const struct config *config,
                         struct error *err)
{
    AUTO_FREE char *plain = text_starts(config->redis, "rediss")
                                ? mem_printf("redis%s", config->redis + strlen("rediss"))
                                : mem_strdup(config->redis);
    *address = (struct redis_address){0};
    if ((read_url(address, plain, err) || config_prefix_origin(config, "redis", err)) &&
        redis_login_complete(&address->login, config, "redis", config->redis_user,
                             config->redis_password_file, err) &&
        redis_login_complete(&address->sentinels.login, config, "redis_sentinel",
                             config->redis_sentinel_user, config->redis_sentinel_password_file,
                             err) &&
        redis_tls_open(&address->tls, config, err))
        return true;
    redis_address_free(address);
    return false;
}

/* `name` is the one that the server's certificate must have. */
static bool connect_as(const struct redis_address *address, const struct endpoint *endpoint,
                       const char *name, int timeout_sec, struct transport *transport,
                       struct error *err)
{
    *transport =
        (struct transport){address->socket_path && !*endpoint->host
                               ? connect_unix(address->socket_path, timeout_sec, err)
                               : connect_tcp(endpoint->host, endpoint->port, timeout_sec, err)};
    if (transport->fd < 0 || !address->tls)
        return transport->fd >= 0;
    struct ssl_ctx_st *context = redis_tls_context(address->tls);
    bool ok = tls_start(transport, context, name, clock_ms() + timeout_sec * 1000LL, err);
    tls_context_free(context);
    if (!ok)
        transport_close(transport);
    return ok;
}

bool redis_address_connect(const struct redis_address *address, const struct endpoint *endpoint,
                           const char *const *aliases, int timeout_sec, struct transport *transport,
                           struct error *err)
{
    if (connect_as(address, endpoint, endpoint->host, timeout_sec, transport, err))
        return true;
    for (; aliases && *aliases && strstr(err->message, "mismatch"); aliases++)
        if (**aliases && connect_as(address, endpoint, *aliases, timeout_sec, transport, err))
            return true;
    return false;
}

void redis_address_free(struct redis_address *address)
{
    redis_tls_free(address->tls);
    redis_login_free(&address->login);
    redis_login_free(&address->sentinels.login);
    free(address->socket_path);
    free(address->database);
    free(address->shown);
    free(address->sentinels.name);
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
        {"is being migrated", "the fleet waits until that ends. If it has stopped, finish it with "
                              "`redis-cli --cluster fix`"},
        {"does not serve it", "finish the slot's migration, as with `redis-cli --cluster fix`"},
        {" ?:", "give every node a cluster-announce-hostname"},
        {"CLUSTERDOWN", "see `redis-cli --cluster check` if no replica takes over"},
        {"part of no Cluster", "start `redis` with redis:// or rediss://"},
        {"same slot", "in a Cluster, give redis_prefix a hash tag, as in \"{bf}:\""},
        {"mismatch", "reach it by a name that its certificate has"},
        {"redis_cert_file has expired", "renew it"},
        {"has expired", "renew its certificate"},
        {"certificate verify failed", "name its authority in redis_ca_file"},
        {"alert", "give a certificate that it trusts in redis_cert_file and redis_key_file"},
        {"starting TLS", "if this port takes no TLS, start `redis` with redis, not rediss"},
        {"NOPERM", "allow this user that, as docs/connections.md lists"},
        {"without any password", "give no password"},
        {"AUTH", "give the right user and password", "give the right sentinel_password"},
        {"WRONGPASS", "the login is wrong or has expired, so give the right user and password",
         "the login is wrong or has expired, so give the right sentinel_password"},
        {"reset by peer", "if this port needs TLS, start `redis` with rediss, and give the "
                          "certificate that it asks for"},
        {"the primary of slot",
         "if no replica takes over, start it, or have it announce an address "
         "that can be reached from here"},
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
