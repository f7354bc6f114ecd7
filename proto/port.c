#include "proto/port.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "lib/net/url.h"
#include "lib/util/text.h"

#define DOMAIN_CHARS "abcdefghijklmnopqrstuvwxyz0123456789-."

struct mac exposure_token(const struct exposure *exposure)
{
    return mac_of(exposure->secret, "token");
}

bool exposure_has_port(const struct exposure *exposure, int64_t port)
{
    return port >= 1 && port <= UINT16_MAX &&
           (exposure->port == EVERY_PORT || exposure->port == port);
}

bool exposure_is_https(const struct exposure *exposure, int port)
{
    for (size_t i = 0; i < js_len(exposure->https_ports); i++)
        if (port_parse(js_bytes(js_at(exposure->https_ports, i))) == port)
            return true;
    return false;
}

json_object *exposure_https_ports(const struct exposure *exposure)
{
    json_object *numbers = json_object_new_array();
    for (size_t i = 0; i < js_len(exposure->https_ports); i++)
        json_object_array_add(
            numbers, json_object_new_int(port_parse(js_bytes(js_at(exposure->https_ports, i)))));
    return numbers;
}

struct mac exposure_id_of(const char *tenant, const char *seed)
{
    return mac_of(seed, "id %s", tenant);
}

int port_parse(struct bytes text)
{
    int port = 0;
    for (size_t i = 0; i < text.len && port <= UINT16_MAX; i++) {
        if (!isdigit((unsigned char)text.data[i]) || *text.data == '0')
            return 0;
        port = 10 * port + (text.data[i] - '0');
    }
    return port <= UINT16_MAX ? port : 0;
}

/* The last label of an IPv4 address is a number, and that of a domain is not. */
static bool is_domain(const char *host)
{
    const char *dot = strrchr(host, '.');
    return !host[strspn(host, DOMAIN_CHARS)] && isalnum((unsigned char)*host) &&
           isalpha((unsigned char)(dot ? dot[1] : *host));
}

static bool parse_base(struct preview_base *base, const char *text)
{
    AUTO_URL CURLU *url = url_parse(text);
    if (!url || !url_is_http(url) || strpbrk(text, "@?#"))
        return false;
    AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME, 0);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
    AUTO_FREE char *path = url_part(url, CURLUPART_PATH, 0);
    if (!host || strlen(host) >= sizeof base->domain || !text_equal(path, "/"))
        return false;
    for (char *at = host; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    base->is_https = text_equal(scheme, "https");
    snprintf(base->domain, sizeof base->domain, "%s", host);
    snprintf(base->authority, sizeof base->authority, "%s%s%s", host, port ? ":" : "",
             port ? port : "");
    return is_domain(host);
}

bool preview_base_read(struct preview_base *base, const struct config *config, struct error *err)
{
    const char *colon = strrchr(config->gateway_listen, ':');
    AUTO_FREE char *fallback =
        mem_printf("http%s://localhost:%d", config->gateway_cert_file ? "s" : "",
                   port_parse(bytes_of(colon ? colon + 1 : "")));
    if (config->preview_url
            ? parse_base(base, config->preview_url) && !text_ends(base->authority, ":0")
            : parse_base(base, fallback))
        return true;
    error_set(err, ERROR_SYSTEM,
              "preview_url must be http:// or https://, a domain and optionally a port, as in "
              "https://preview.example.org, but is \"%s\"",
              config->preview_url);
    return config_prefix_origin(config, "preview_url", err);
}

char *preview_origin(const struct preview_base *base, int64_t port, const char *id)
{
    AUTO_FREE char *number = mem_printf("%lld", (long long)port);
    return mem_printf("http%s://%s-%s.%s", base->is_https ? "s" : "",
                      port == EVERY_PORT ? "{port}" : number, id, base->authority);
}

struct mac tunnel_request_proof(const char *secret, const char *worker_nonce,
                                const struct tunnel_request *request)
{
    return mac_of(secret, "request %s %lld %d %s", worker_nonce, (long long)request->port,
                  request->is_anonymous, request->nonce);
}

struct mac tunnel_reply_proof(const char *secret, const char *gateway_nonce)
{
    return mac_of(secret, "reply %s", gateway_nonce);
}
