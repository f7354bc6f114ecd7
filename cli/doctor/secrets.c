/* The secrets of profiles and tenants. It connects to their servers, and sends no request. */
#include "cli/doctor/doctor.h"
#include "lib/fs/fs.h"
#include "lib/net/connect.h"
#include "lib/net/hosts.h"
#include "worker/sandbox/proxy_upstream.h"

#define TIMEOUT_SEC 5

struct secrets_check {
    struct doctor *doctor;
    struct ca_cache *ca_cache;
    json_object *failures; /* by server: why it cannot be used, or "" */
};

/* `only` is the profile that has the secret, or NULL for a tenant's. */
static const struct profile *find_allowing(const struct config *config, const struct profile *only,
                                           const struct secret *secret)
{
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = &config->profiles[i];
        if ((!only || profile == only) && hosts_allow_name(profile->network_allow, secret->host))
            return profile;
    }
    return NULL;
}

static bool is_allowed(const void *rules, const struct sockaddr *address)
{
    return hosts_allow_address(rules, address);
}

static const char *try_server(struct secrets_check *check, const struct secret *secret,
                              const char *server, const struct profile *profile)
{
    AUTO_FREE char *key = mem_printf("%s %s", profile->name, server);
    if (js_get(check->failures, key))
        return js_str(check->failures, key);
    AUTO_FREE char *port = mem_printf("%d", (int)secret->port);
    struct error err;
    AUTO_TRANSPORT struct transport transport = {connect_tcp_filtered(
        secret->host, port, TIMEOUT_SEC, is_allowed, profile->network_allow, &err)};
    if (transport.fd < 0 && err.code == ERROR_URL_NOT_ALLOWED)
        error_set(&err, err.code, "its address is private: list that in network.allow too");
    bool works = transport.fd >= 0 &&
                 upstream_start_tls(check->ca_cache, secret, &transport, TIMEOUT_SEC, &err);
    js_set_str(check->failures, key, works ? "" : err.message);
    return js_str(check->failures, key);
}

static void check_secret(struct secrets_check *check, const char *owner,
                         const struct profile *of_profile, const struct secret *secret)
{
    struct doctor *doctor = check->doctor;
    AUTO_FREE char *server = secret_server(secret);
    AUTO_FREE char *name = mem_printf("%s of %s for %s%s", secret->header, owner, server,
                                      secret->path ? secret->path : "");
    struct error err;
    AUTO_FREE char *value = secret_read(secret, &err);
    if (!value || !secret_check_hidden(doctor->config, secret, &err) ||
        !upstream_check_ca(check->ca_cache, secret, &err)) {
        doctor_report(doctor, CHECK_FAILED, "secrets", "%s: %s", name, err.message);
        return;
    }
    const struct profile *allowing = find_allowing(doctor->config, of_profile, secret);
    const char *failure = allowing ? try_server(check, secret, server, allowing) : "";
    if (secret->value && *secret->value == '/' && fs_is_file(AT_FDCWD, secret->value))
        doctor_report(doctor, CHECK_WARNING, "secrets",
                      "%s has a file's name as its value: give that as value_file", name);
    else if (!allowing)
        doctor_report(doctor, CHECK_WARNING, "secrets",
                      "%s is never used: list its host in a profile's network.allow", name);
    else if (*failure)
        doctor_report(doctor, CHECK_FAILED, "secrets", "%s: the server cannot be used: %s", name,
                      failure);
    else
        doctor_report(doctor, CHECK_OK, "secrets",
                      "%s can be read, and the server's certificate is trusted", name);
}

static void check_list(struct secrets_check *check, const char *name,
                       const struct profile *of_profile, const struct secret_list *list)
{
    AUTO_FREE char *owner = mem_printf("%s %s", of_profile ? "profile" : "tenant", name);
    for (size_t i = 0; list && i < list->count; i++)
        check_secret(check, owner, of_profile, &list->items[i]);
}

void doctor_check_secrets(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    AUTO_JS json_object *failures = json_object_new_object();
    struct secrets_check check = {doctor, ca_cache_new(), failures};
    for (size_t i = 0; i < config->profile_count; i++)
        check_list(&check, config->profiles[i].name, &config->profiles[i],
                   config->profiles[i].secrets);
    for (size_t i = 0; i < config->tenant_count; i++)
        check_list(&check, config->tenants[i].name, NULL, config->tenants[i].secrets);
    ca_cache_free(check.ca_cache);
}
