#include "lib/store/fetch.h"

#include <string.h>

#include "lib/net/hosts.h"
#include "lib/net/http.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"

#define STALL_SEC 30
#define MAX_MIME 255

/* One request of a chain of redirects. */
struct hop {
    struct fetch *fetch;
    int64_t deadline_ms;
    struct http *http;
    bool refused; /* the allowlist rejected one of the host's addresses */
    bool tried;   /* it allowed one */
};

/* Checks the exact address that libcurl will connect to, which defeats DNS rebinding. */
static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct hop *hop = arg;
    if (!hosts_allow_address(hop->fetch->config->url_allow, &address->addr)) {
        hop->refused = true;
        return CURL_SOCKET_BAD;
    }
    hop->tried = true;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static bool is_allowed(const struct config *config, CURLU *url, struct error *err)
{
    if (!url || !url_is_http(url))
        return error_set(err, ERROR_URL_NOT_ALLOWED,
                         "it must be a well-formed URL that starts with http:// or https://, with "
                         "any space written as %%20");
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    return (host && hosts_allow_name(config->url_allow, host)) ||
           error_set(err, ERROR_URL_NOT_ALLOWED,
                     "the workers' setting url_allow does not list this host: have it added, or "
                     "send the bytes as base64 or a blob");
}

static bool check_result(const struct hop *hop, struct error *err)
{
    if (hop->http->result == CURLE_OK)
        return true;
    if (hop->refused && !hop->tried)
        return error_set(err, ERROR_URL_NOT_ALLOWED,
                         "the host has a loopback, link-local or private address: the workers' "
                         "setting url_allow must list that address too");
    return error_set(err, ERROR_FETCH_FAILED, "%s: check the URL and its server",
                     http_strerror(hop->http));
}

/* Waits for more of the body. On success, an empty buffer means the end. */
static bool fill(struct hop *hop, struct error *err)
{
    const struct fetch *fetch = hop->fetch;
    while (!hop->http->body.len && !hop->http->ended) {
        if (!fetch->may_continue(fetch->arg, err))
            return false;
        if (clock_ms() > hop->deadline_ms)
            return error_set(err, ERROR_FETCH_FAILED,
                             "it took longer than the %g s that url_timeout_sec allows",
                             fetch->config->url_timeout_sec);
        http_step(hop->http);
    }
    return hop->http->body.len || check_result(hop, err);
}

static bool read_body(struct hop *hop, struct error *err)
{
    const struct fetch *fetch = hop->fetch;
    struct buf *body = &hop->http->body;
    if (http_length(hop->http) > fetch->max_bytes)
        return error_set(err, ERROR_TOO_LARGE, "it is %lld bytes, and %s allows %lld",
                         (long long)http_length(hop->http), fetch->limit,
                         (long long)fetch->max_bytes);
    for (int64_t size = 0; fill(hop, err); buf_consume(body, body->len)) {
        if (!body->len)
            return true;
        size += (int64_t)body->len;
        if (size > fetch->max_bytes)
            return error_set(err, ERROR_TOO_LARGE, "it is over the %lld bytes that %s allows",
                             (long long)fetch->max_bytes, fetch->limit);
        if (!fetch->sink.write(fetch->sink.arg, buf_bytes(body), err))
            break;
    }
    return false;
}

static char *disposition_filename(const char *disposition)
{
    static const char encoded[] = "filename*=UTF-8''";
    static const char plain[] = "filename=";
    const char *at = strcasestr(disposition, encoded);
    if (at) {
        at += strlen(encoded);
        AUTO_FREE char *name = mem_strndup(at, strcspn(at, "; "));
        return url_unescape(name, false);
    }
    at = strcasestr(disposition, plain);
    if (!at)
        return NULL;
    at += strlen(plain);
    return *at == '"' ? mem_strndup(at + 1, strcspn(at + 1, "\""))
                      : mem_strndup(at, strcspn(at, "; "));
}

static void read_metadata(struct fetch *fetch, const struct http *http, CURLU *url)
{
    const char *type = http_header(http, "Content-Type");
    size_t len = type ? strcspn(type, "; \t") : 0;
    if (len && len <= MAX_MIME)
        fetch->mime = mem_strndup(type, len);

    const char *disposition = http_header(http, "Content-Disposition");
    AUTO_FREE char *path = url_part(url, CURLUPART_PATH, 0);
    fetch->name = disposition ? disposition_filename(disposition) : NULL;
    if (!fetch->name && path)
        fetch->name = url_unescape(path_base(path), false);
}

/* Sets *next if the response is a redirect, and reads the body otherwise. */
static bool fetch_hop(struct hop *hop, CURLU *url, char **next, struct error *err)
{
    if (!is_allowed(hop->fetch->config, url, err))
        return false;
    AUTO_FREE char *checked = url_part(url, CURLUPART_URL, 0);
    http_begin(hop->http, checked, STALL_SEC);
    curl_easy_setopt(hop->http->easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(hop->http->easy, CURLOPT_OPENSOCKETDATA, hop);
    const char *ca_file = getenv("SSL_CERT_FILE");
    if (ca_file && *ca_file)
        curl_easy_setopt(hop->http->easy, CURLOPT_CAINFO, ca_file);
    hop->refused = hop->tried = false;
    if (!fill(hop, err))
        return false;

    int status = http_status(hop->http);
    const char *location = status / 100 == 3 ? http_header(hop->http, "Location") : NULL;
    if (location) {
        *next = url_resolve(url, location);
        return *next || error_set(err, ERROR_FETCH_FAILED, "it redirects to a malformed URL");
    }
    if (status != 200)
        return error_set(err, ERROR_FETCH_FAILED,
                         "the server answered %d: check the URL, which may have expired", status);
    read_metadata(hop->fetch, hop->http, url);
    return read_body(hop, err);
}

bool fetch_url(struct fetch *fetch, const char *url, struct error *err)
{
    const struct config *config = fetch->config;
    struct hop hop = {fetch, clock_ms() + (int64_t)(config->url_timeout_sec * 1000)};
    AUTO_HTTP struct http *http = hop.http = http_new();
    AUTO_FREE char *next = mem_strdup(url);
    for (int64_t redirects = 0; next; redirects++) {
        AUTO_URL CURLU *parsed = url_parse(next);
        AUTO_FREE char *shown = url_show(parsed);
        mem_set(&next, NULL);
        if (redirects > config->url_max_redirects)
            error_set(err, ERROR_FETCH_FAILED, "url_max_redirects allows only %lld redirects",
                      (long long)config->url_max_redirects);
        else if (fetch_hop(&hop, parsed, &next, err))
            continue;
        if (err->code != ERROR_CANCELLED)
            error_prefix(err, "%s %s", redirects ? "following a redirect to" : "fetching", shown);
        return false;
    }
    return true;
}
