/* Where a struct rest connects to. */
#include <string.h>
#include <sys/un.h>

#include "lib/util/text.h"
#include "worker/backend/rest.h"

static bool open_unix(struct rest *rest, const char *url, struct error *err)
{
    rest->shown = mem_printf("%s at %s", rest->what, url);
    rest->socket_path = mem_strdup(url + strlen("unix://"));
    rest->authority = mem_strdup("localhost");
    rest->prefix = mem_strdup("");
    return strlen(rest->socket_path) < sizeof(struct sockaddr_un){0}.sun_path ||
           error_set(err, ERROR_SYSTEM, "the path in %s is too long for a socket", url);
}

bool rest_open(struct rest *rest, const char *url, struct error *err)
{
    pthread_mutex_init(&rest->clients.lock, NULL);
    if (text_starts(url, "unix:///"))
        return open_unix(rest, url, err);
    AUTO_URL CURLU *parsed = url_parse(url);
    if (!parsed || !url_is_http(parsed))
        return error_set(err, ERROR_SYSTEM, "the address of %s is no URL: %s", rest->what,
                         rest->cure);

    AUTO_FREE char *scheme = url_part(parsed, CURLUPART_SCHEME, 0);
    AUTO_FREE char *host = url_part(parsed, CURLUPART_HOST, 0);
    rest->host = *host == '[' ? mem_strndup(host + 1, strlen(host) - 2) : mem_strdup(host);
    rest->port = url_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    rest->prefix = url_part(parsed, CURLUPART_PATH, 0);
    if (text_ends(rest->prefix, "/"))
        rest->prefix[strlen(rest->prefix) - 1] = '\0';
    rest->shown = mem_printf("%s at %s:%s", rest->what, host, rest->port);
    rest->authority = mem_printf("%s:%s", rest->tls_name ? rest->tls_name : host, rest->port);
    if (rest->tls_name) {
        AUTO_FREE char *route = mem_printf("::%s:%s", host, rest->port);
        rest->route = curl_slist_append(NULL, route);
    }
    if (text_equal(scheme, "http"))
        return true;
    struct error cause;
    rest->tls = tls_context_new(&rest->keys, &cause);
    return rest->tls || error_set(err, ERROR_SYSTEM, "%s: %s", cause.message, rest->tls_cure);
}

void rest_close(struct rest *rest)
{
    http_pool_free(&rest->clients);
    tls_context_free(rest->tls);
    tls_keys_free(&rest->keys);
    curl_slist_free_all(rest->route);
    free(rest->tls_name);
    free(rest->shown);
    free(rest->socket_path);
    free(rest->host);
    free(rest->port);
    free(rest->authority);
    free(rest->prefix);
}
