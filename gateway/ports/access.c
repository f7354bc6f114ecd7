#include "gateway/ports/access.h"

#include <string.h>

#include "gateway/core/keys.h"
#include "lib/util/text.h"

/* No page of another port can set or shadow the first, but some clients take it only over https. */
#define SECURE_COOKIE "__Host-" TOKEN_PARAMETER
#define PLAIN_COOKIE TOKEN_PARAMETER

static const char *const hop_by_hop[] = {
    "Connection", "Content-Length",    "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
    "TE",         "Transfer-Encoding", "Trailer",    "Proxy-Connection",   "Upgrade",
    NULL};

/* They reach beyond the origin, outlast the page, or have the browser report URLs with tokens. */
static const char *const unsafe_in_responses[] = {
    "Alt-Svc", "Clear-Site-Data", "NEL", "Report-To", "X-Sendfile", "X-Reproxy-URL", NULL};

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (strcasecmp(name, *names) == 0)
            return true;
    return false;
}

static bool is_hop_by_hop(const struct buf *headers, const char *name)
{
    const char *listed = headers_get(headers, "Connection");
    return is_among(name, hop_by_hop) ||
           (listed && strcasestr(listed, name) && headers_have_token(headers, "Connection", name));
}

static struct mac cookie_of(const struct port_request *request)
{
    return mac_of(request->exposure->secret, "cookie %d", request->port);
}

/* The value of a pair NAME=VALUE if it has that name, or NULL. */
static const char *value_of(const char *pair, const char *name)
{
    pair += strspn(pair, " \t");
    return text_starts(pair, name) && pair[strlen(name)] == '=' ? pair + strlen(name) + 1 : NULL;
}

static const char *own_cookie(const char *pair)
{
    const char *value = value_of(pair, SECURE_COOKIE);
    return value ? value : value_of(pair, PLAIN_COOKIE);
}

static bool has_cookie(const struct port_request *request)
{
    struct mac cookie = cookie_of(request);
    HEADERS_EACH (name, request->headers) {
        AUTO_FREE char *pairs = strcasecmp(name, "Cookie") ? NULL : mem_strdup(headers_next(name));
        for (char *rest = pairs, *pair; (pair = strsep(&rest, ";"));)
            if (secret_equal(cookie.text, own_cookie(pair)))
                return true;
    }
    return false;
}

static bool has_parameter(const char *target, const char *token)
{
    AUTO_FREE char *copy = mem_strdup(target);
    char *rest = copy;
    strsep(&rest, "?");
    for (char *pair; (pair = strsep(&rest, "&"));)
        if (secret_equal(token, value_of(pair, TOKEN_PARAMETER)))
            return true;
    return false;
}

/* Browsers send no Sec-Fetch-* with a WebSocket, nor over plain http beyond localhost. */
bool access_is_navigation(const struct port_request *request)
{
    const char *mode = headers_get(request->headers, "Sec-Fetch-Mode");
    const char *accept = headers_get(request->headers, "Accept");
    return text_equal(request->method, "GET") &&
           (mode ? text_equal(mode, "navigate") : accept && text_starts(accept, "text/html"));
}

/* Ports share a site, so SameSite does not keep one's page from using another's cookie. */
static bool is_from_own_origin(const struct port_request *request)
{
    const char *site = headers_get(request->headers, "Sec-Fetch-Site");
    const char *origin = headers_get(request->headers, "Origin");
    if (site)
        return text_equal(site, "same-origin") || text_equal(site, "none");
    const char *host = origin ? strstr(origin, "://") : NULL;
    return !origin || (host && !strcasecmp(host + 3, headers_get(request->headers, "Host")));
}

enum credential access_credential(const struct port_request *request)
{
    struct mac token = exposure_token(request->exposure);
    if (has_parameter(request->target, token.text))
        return CREDENTIAL_QUERY;
    if (secret_equal(token.text, headers_get(request->headers, TOKEN_HEADER)) ||
        secret_equal(token.text, headers_get(request->headers, request->token_header)))
        return CREDENTIAL_HEADER;
    if (!has_cookie(request))
        return CREDENTIAL_NONE;
    bool is_link = access_is_navigation(request) && !headers_get(request->headers, "Origin");
    return is_link || is_from_own_origin(request) ? CREDENTIAL_COOKIE : CREDENTIAL_FOREIGN_COOKIE;
}

/* With SameSite=None and Partitioned, a preview works in a platform's iframe. */
void access_add_cookies(const struct port_request *request, bool is_https, struct buf *headers)
{
    struct mac value = cookie_of(request);
    AUTO_FREE char *secure = mem_printf(
        SECURE_COOKIE "=%s; Path=/; Secure; HttpOnly; SameSite=None; Partitioned", value.text);
    AUTO_FREE char *plain =
        mem_printf(PLAIN_COOKIE "=%s; Path=/; HttpOnly; SameSite=Lax", value.text);
    headers_add(headers, "Set-Cookie", secure);
    if (!is_https)
        headers_add(headers, "Set-Cookie", plain);
}

char *access_clean_target(const char *target)
{
    AUTO_FREE char *copy = mem_strdup(target);
    char *rest = copy;
    AUTO_BUF struct buf clean = {0};
    buf_add_text(&clean, strsep(&rest, "?"));
    char separator = '?';
    for (char *pair; (pair = strsep(&rest, "&"));) {
        if (value_of(pair, TOKEN_PARAMETER))
            continue;
        buf_printf(&clean, "%c%s", separator, pair);
        separator = '&';
    }
    return buf_steal(&clean);
}

/* A bare CR would start another line in some servers. */
static void write_header(struct buf *out, const char *name, const char *value)
{
    if (!strpbrk(name, "\r\n \t") && !strpbrk(value, "\r\n"))
        buf_printf(out, "%s: %s\r\n", name, value);
}

static void write_host(const struct port_request *request, struct buf *out)
{
    static const char placeholder[] = "{port}";
    const char *host = request->exposure->host;
    const char *own = headers_get(request->headers, "Host");
    const char *at = host ? strstr(host, placeholder) : NULL;
    if (at)
        buf_printf(out, "Host: %.*s%d%s\r\n", (int)(at - host), host, request->port,
                   at + strlen(placeholder));
    else
        write_header(out, "Host", host ? host : own);
    write_header(out, "X-Forwarded-Host", own);
}

static bool is_replaced(const struct port_request *request, const char *name)
{
    const char *names[] = {"Host",       "X-Forwarded-Host",    "X-Forwarded-Proto",
                           TOKEN_HEADER, request->token_header, "Expect",
                           NULL};
    return is_among(name, names) || is_hop_by_hop(request->headers, name);
}

/* Wherever a client or a proxy has put it, as in Referer or X-Original-URI. */
static bool has_secret(const char *value, const char *token, const char *cookie)
{
    return strstr(value, token) || strstr(value, cookie) || key_is_within(value);
}

static void write_cookies(const char *value, const char *token, const char *cookie, struct buf *out)
{
    AUTO_FREE char *pairs = mem_strdup(value);
    AUTO_BUF struct buf kept = {0};
    for (char *rest = pairs, *pair; (pair = strsep(&rest, ";"));)
        if (!own_cookie(pair) && !has_secret(pair, token, cookie))
            buf_printf(&kept, "%s%s", kept.len ? "; " : "", pair + strspn(pair, " "));
    if (kept.len)
        write_header(out, "Cookie", kept.data);
}

void access_write_request(const struct port_request *request, bool is_https, struct buf *out)
{
    AUTO_FREE char *target = access_clean_target(request->target);
    struct mac token = exposure_token(request->exposure);
    struct mac cookie = cookie_of(request);
    buf_printf(out, "%s %s HTTP/1.1\r\n", request->method, target);
    write_host(request, out);
    write_header(out, "X-Forwarded-Proto", is_https ? "https" : "http");
    HEADERS_EACH (name, request->headers) {
        const char *value = headers_next(name);
        if (strcasecmp(name, "Cookie") == 0)
            write_cookies(value, token.text, cookie.text, out);
        else if (!is_replaced(request, name) && !has_secret(value, token.text, cookie.text))
            write_header(out, name, value);
    }
}

/* Without Domain, a cookie stays with its own port. */
static void filter_set_cookie(const char *value, struct buf *allowed)
{
    AUTO_FREE char *copy = mem_strdup(value);
    char *rest = copy;
    AUTO_BUF struct buf kept = {0};
    buf_add_text(&kept, strsep(&rest, ";"));
    if (strcasestr(buf_text(&kept), TOKEN_PARAMETER))
        return;
    for (char *attribute; (attribute = strsep(&rest, ";"));)
        if (strncasecmp(attribute + strspn(attribute, " \t"), "Domain", strlen("Domain")) != 0)
            buf_printf(&kept, ";%s", attribute);
    headers_add(allowed, "Set-Cookie", buf_text(&kept));
}

void access_filter_response(const struct buf *headers, struct buf *allowed)
{
    HEADERS_EACH (name, headers) {
        bool steers_proxy = strncasecmp(name, "X-Accel-", strlen("X-Accel-")) == 0;
        if (strcasecmp(name, "Set-Cookie") == 0)
            filter_set_cookie(headers_next(name), allowed);
        else if (!steers_proxy && !is_among(name, unsafe_in_responses) &&
                 !is_hop_by_hop(headers, name))
            headers_add(allowed, name, headers_next(name));
    }
}
