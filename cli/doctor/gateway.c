#include <arpa/inet.h>
#include <string.h>

#include "cli/client/admin.h"
#include "cli/doctor/doctor.h"
#include "cli/view/view.h"
#include "gateway/core/keys.h"
#include "lib/util/text.h"

static bool is_configured(const struct config *config)
{
    JS_EACH (setting, config->origins)
        if (text_starts(setting.key, "gateway_") || text_equal(setting.key, "preview_url"))
            return true;
    return false;
}

/* Of HOST:PORT, without brackets, for the caller to free. */
static char *host_of(const char *address)
{
    const char *colon = strrchr(address, ':');
    size_t len = colon ? (size_t)(colon - address) : strlen(address);
    size_t brackets = len >= 2 && *address == '[' && address[len - 1] == ']';
    return mem_strndup(address + brackets, len - 2 * brackets);
}

static bool is_loopback(const char *address)
{
    AUTO_FREE char *host = host_of(address);
    struct in_addr ipv4;
    struct in6_addr ipv6;
    if (inet_pton(AF_INET, host, &ipv4) == 1)
        return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, host, &ipv6) == 1)
        return memcmp(&ipv6, &in6addr_loopback, sizeof ipv6) == 0;
    return strcasecmp(host, "localhost") == 0;
}

static void check_keys(struct doctor *doctor)
{
    struct error err;
    AUTO_STORE struct store *store = store_open(doctor->config, &err);
    AUTO_JS json_object *keys = store ? keys_load(store, &err) : NULL;
    if (!keys) {
        doctor_report(doctor, CHECK_FAILED, "gateway keys", "%s", err.message);
        return;
    }
    JS_EACH (record, keys) {
        struct api_key key = api_key_read(record.value);
        if (text_equal(key.id, record.key) && key.tenant && text_is_word(key.tenant) &&
            key.digest && key.token_secret)
            continue;
        doctor_report(doctor, CHECK_FAILED, "gateway keys",
                      "the record of the key %.64s is damaged: revoke it, and create another",
                      record.key);
        return;
    }
    if (js_len(keys))
        doctor_report(doctor, CHECK_OK, "gateway keys", "the store has %zu key%s", js_len(keys),
                      text_plural((int64_t)js_len(keys)));
    else
        doctor_report(doctor, CHECK_WARNING, "gateway keys",
                      "there is none, so every client is refused: run `boxfleet key create`");
}

static void check_listener(struct doctor *doctor)
{
    const char *address = doctor->config->gateway_listen;
    if (is_loopback(address))
        doctor_report(doctor, CHECK_OK, "gateway address", "%s is only for this host", address);
    else if (doctor->config->gateway_cert_file)
        doctor_report(doctor, CHECK_OK, "gateway address", "%s takes only https", address);
    else
        doctor_report(doctor, CHECK_WARNING, "gateway address",
                      "%s takes keys over plain http from other hosts: set gateway_cert_file and "
                      "gateway_key_file, or let only a proxy with TLS reach it",
                      address);
}

static const json_object *find_gateway_elsewhere(const json_object *gateways, const char *host)
{
    for (size_t i = 0; i < js_len(gateways); i++)
        if (!text_equal(js_str(js_at(gateways, i), "host"), host))
            return js_at(gateways, i);
    return NULL;
}

static void check_tunnels(struct doctor *doctor, const json_object *status)
{
    const json_object *workers = js_get(status, "workers");
    for (size_t i = 0; i < js_len(workers); i++) {
        const json_object *worker = js_at(workers, i);
        const char *address = js_str_or(worker, "tunnel_address", "");
        const json_object *gateway =
            find_gateway_elsewhere(js_get(status, "gateways"), js_str(worker, "host"));
        if (!js_bool(worker, "alive") || !gateway || !is_loopback(address))
            continue;
        doctor_report(doctor, CHECK_WARNING, "gateway tunnels",
                      "worker %s takes them at %s, which gateway %s on the host %s cannot reach, "
                      "so its previews fail: set each worker's tunnel_listen to its host's address",
                      js_str(worker, "id"), address, js_str(gateway, "id"),
                      js_str_or(gateway, "host", ""));
        return;
    }
    doctor_report(doctor, CHECK_OK, "gateway tunnels",
                  "no worker's tunnel_listen is loopback with a gateway on another host");
}

static size_t count_ready(const json_object *gateways)
{
    size_t count = 0;
    for (size_t i = 0; i < js_len(gateways); i++)
        count += text_equal(js_str(js_at(gateways, i), "state"), "ready");
    return count;
}

void doctor_check_gateway(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    struct error err;
    AUTO_READER struct reader reader = {config, admin_connect(config, &err)};
    AUTO_JS json_object *status = reader.redis ? view_status(&reader, &err) : NULL;
    const json_object *gateways = js_get(status, "gateways");
    size_t running = js_len(gateways);
    size_t ready = count_ready(gateways);
    if (!status)
        doctor_report(doctor, CHECK_WARNING, "gateway", "whether one is running is not known: %s",
                      err.message);
    else if (running)
        doctor_report(doctor, ready ? CHECK_OK : CHECK_WARNING, "gateway",
                      "%zu running, %zu ready%s", running, ready,
                      ready ? "" : ": see the checks below, and its log");
    else if (is_configured(config))
        doctor_report(doctor, CHECK_WARNING, "gateway",
                      "none is running: start `boxfleet gateway`");
    else
        doctor_report(doctor, CHECK_OK, "gateway", "none is running or configured");
    if (!running && !is_configured(config))
        return;

    AUTO_JS json_object *names = json_object_new_array();
    doctor_check_gateway_topic(doctor);
    check_keys(doctor);
    check_listener(doctor);
    doctor_check_certificate(doctor, names);
    doctor_check_previews(doctor, names, is_loopback(config->gateway_listen));
    if (running)
        check_tunnels(doctor, status);
}
