#include "cli/dev/gateway_access.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cli/dev/servers.h"
#include "gateway/core/keys.h"
#include "lib/fs/fs.h"
#include "lib/net/listen.h"
#include "lib/util/text.h"
#include "proto/port.h"

#define KEY_FILE "api-key"

/* The gateway binds its port a moment after it was found free, and again after a restart. So fleets
 * take the usual port by an abstract socket, which the kernel frees with its owner. */
static int claim_usual_address(const char *address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "boxfleet-dev-%s", address);
    AUTO_FD int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (claim < 0 || bind(claim, (struct sockaddr *)&name, sizeof name) != 0)
        return -1;
    struct error ignored;
    AUTO_FD int trial = listen_on(address, &ignored);
    return trial < 0 ? -1 : fd_steal(&claim);
}

/* The workers need the port before the gateway starts, for the URLs of previews. */
static bool choose_port(struct gateway_access *self, struct config *config, struct error *err)
{
    const char *address = config->gateway_listen;
    const char *colon = strrchr(address, ':');
    if (!colon)
        return error_set(err, ERROR_SYSTEM, "gateway_listen must be HOST:PORT");
    bool is_given = js_get(config->origins, "gateway_listen");
    if (is_given ? !text_equal(colon, ":0") : (self->claim = claim_usual_address(address)) >= 0)
        return true;
    int port = dev_free_port(err);
    AUTO_FREE char *chosen = mem_printf("%.*s:%d", (int)(colon - address), address, port);
    mem_set(&config->gateway_listen, chosen);
    return port >= 0;
}

static char *url_of(const struct config *config)
{
    const char *port = strrchr(config->gateway_listen, ':');
    AUTO_FREE char *host =
        mem_strndup(config->gateway_listen, (size_t)(port - config->gateway_listen));
    bool is_wildcard = text_in(host, (const char *[]){"", "0.0.0.0", "[::]", NULL});
    return mem_printf("http%s://%s%s", config->gateway_cert_file ? "s" : "",
                      is_wildcard ? "127.0.0.1" : host, port);
}

static bool load_key(struct gateway_access *self, const struct config *config, int dir,
                     struct error *err)
{
    AUTO_STORE struct store *store = store_open(config, err);
    AUTO_JS json_object *keys = store ? keys_load(store, err) : NULL;
    if (!keys)
        return false;
    AUTO_BUF struct buf saved = {0};
    if (!fs_read_file(dir, KEY_FILE, &saved, KIB) && errno != ENOENT)
        return error_system(err, "reading " KEY_FILE);
    self->key = mem_strndup(buf_text(&saved), strcspn(buf_text(&saved), "\n"));
    if (keys_find(keys, self->key))
        return true;
    free(self->key);
    self->key = keys_create(store, &(struct api_key){.tenant = DEFAULT_TENANT, .name = "dev"}, err);
    if (!self->key)
        return false;
    AUTO_FREE char *line = mem_printf("%s\n", self->key);
    return fs_write_file(dir, KEY_FILE, bytes_of(line), 0600, err);
}

bool gateway_access_open(struct gateway_access *self, struct config *config, int dir,
                         struct error *err)
{
    struct preview_base previews;
    if (!choose_port(self, config, err) || !preview_base_read(&previews, config, err))
        return false;
    self->url = url_of(config);
    self->domain = mem_strdup(previews.authority);
    return load_key(self, config, dir, err) || error_prefix(err, "making the gateway's key");
}

/* E2B's SDKs call the vendor's hosts for whatever these leave unset. */
void gateway_access_write_addresses(const struct gateway_access *self, struct buf *lines)
{
    static const char *const names[] = {"BOXFLEET_URL", "E2B_API_URL", "E2B_SANDBOX_URL",
                                        "E2B_VOLUME_API_URL"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        buf_printf(lines, "%s=%s\n", names[i], self->url);
    buf_printf(lines, "E2B_DOMAIN=%s\n", self->domain);
}

void gateway_access_write_keys(const struct gateway_access *self, struct buf *lines)
{
    buf_printf(lines, "BOXFLEET_API_KEY=%s\nE2B_API_KEY=%s\n", self->key, self->key);
}

void gateway_access_close(struct gateway_access *self)
{
    fd_close(&self->claim);
    free(self->url);
    free(self->domain);
    free(self->key);
}
