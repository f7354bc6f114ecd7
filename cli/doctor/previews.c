/* The setting preview_url. A sandbox's pages must not be of the API's site, whose cookies they
 * could set. The API's host is no setting, so it is taken from wherever it shows. */
#include <string.h>

#include "cli/doctor/doctor.h"
#include "lib/net/url.h"
#include "lib/util/text.h"
#include "proto/port.h"

#define CHECK "gateway previews"

/* The start of the label that ends at `end`. */
static const char *label_before(const char *host, const char *end)
{
    const char *dot = memrchr(host, '.', (size_t)(end - host));
    return dot ? dot + 1 : host;
}

/* Approximates the registrable domain: two labels, or three under a suffix such as co.uk. The
 * chart's _gateway.tpl does the same. */
static const char *site_of(const char *host)
{
    static const char *const suffixes[] = {"ac", "co",  "com", "edu", "gov",
                                           "ne", "net", "or",  "org", NULL};
    const char *last = label_before(host, host + strlen(host));
    if (last == host)
        return host;
    const char *second = label_before(host, last - 1);
    AUTO_FREE char *label = mem_strndup(second, (size_t)(last - 1 - second));
    bool is_suffix = second != host && strlen(last) == 2 && text_in(label, suffixes);
    return is_suffix ? label_before(host, second - 1) : second;
}

static bool is_same_site(const char *a, const char *b)
{
    return strcasecmp(site_of(a), site_of(b)) == 0;
}

/* A certificate may have names that the API does not use, so one of another site is enough. */
static const char *find_api_name(const json_object *names, const char *domain)
{
    const char *found = NULL;
    for (size_t i = 0; i < js_len(names); i++)
        if (!found || !is_same_site(js_str_at(names, i), domain))
            found = js_str_at(names, i);
    return found;
}

/* For the caller to free. NULL if nothing tells it. */
static char *find_api_host(const struct config *config, const json_object *names,
                           const char *domain)
{
    const char *variable = getenv("BOXFLEET_URL");
    AUTO_URL CURLU *url = variable ? url_parse(variable) : NULL;
    if (url)
        return url_part(url, CURLUPART_HOST, 0);
    if (js_len(names))
        return mem_strdup(find_api_name(names, domain));
    AUTO_FREE char *host =
        mem_strndup(config->gateway_listen, strcspn(config->gateway_listen, ":"));
    return is_same_site(host, domain) ? STEAL(host) : NULL;
}

static bool has_wildcard(const json_object *names, const char *domain)
{
    for (size_t i = 0; i < js_len(names); i++)
        if (text_starts(js_str_at(names, i), "*.") && !strcasecmp(js_str_at(names, i) + 2, domain))
            return true;
    return false;
}

static void check_domain(struct doctor *doctor, const struct preview_base *base,
                         const json_object *names)
{
    const char *url = doctor->config->preview_url;
    AUTO_FREE char *api = find_api_host(doctor->config, names, base->domain);
    if (api && is_same_site(api, base->domain))
        doctor_report(doctor, CHECK_FAILED, CHECK,
                      "%s shares the domain %s with the API at %s, whose cookies a sandbox's page "
                      "could set: give preview_url a domain of its own",
                      url, site_of(base->domain), api);
    else if (!base->is_https)
        doctor_report(doctor, CHECK_WARNING, CHECK,
                      "%s sends pages and their tokens over plain http: use https", url);
    else if (js_len(names) && !has_wildcard(names, base->domain))
        doctor_report(doctor, CHECK_WARNING, CHECK,
                      "the certificate lacks the name *.%s: add it, unless a proxy has one",
                      base->domain);
    else if (api)
        doctor_report(doctor, CHECK_OK, CHECK, "%s is in another domain than %s", url, api);
    else
        doctor_report(doctor, CHECK_OK, CHECK,
                      "they are under %s. Set BOXFLEET_URL to compare that with the API's domain",
                      url);
}

void doctor_check_previews(struct doctor *doctor, const json_object *names, bool is_local)
{
    struct error err;
    struct preview_base base;
    if (!preview_base_read(&base, doctor->config, &err))
        doctor_report(doctor, CHECK_FAILED, CHECK, "%s", err.message);
    else if (!text_equal(base.domain, "localhost") && !text_ends(base.domain, ".localhost"))
        check_domain(doctor, &base, names);
    else if (is_local)
        doctor_report(doctor, CHECK_OK, CHECK, "they are under %s", base.authority);
    else
        doctor_report(doctor, CHECK_WARNING, CHECK,
                      "they are under %s, which no other host reaches: give gateways and workers "
                      "a preview_url",
                      base.authority);
}
