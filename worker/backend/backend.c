#include "worker/backend/backend.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

static const struct backend *const all[] = {
    &backend_bubblewrap,
    &backend_docker,
    &backend_command,
    &backend_kubernetes,
};

static bool has_required_limits(const struct site *site, struct error *err)
{
    return !site->host->config->require_limits || !site->lacking.len ||
           error_set(err, ERROR_SYSTEM, "require_limits is set, but %s", buf_text(&site->lacking));
}

struct site *site_open(const struct backend_host *host, const struct profile *profile,
                       struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (!text_equal(all[i]->name, profile->backend))
            continue;
        struct site *site = mem_alloc(all[i]->site_size);
        *site = (struct site){all[i], host, profile};
        if (site->backend->open(site, err) && has_required_limits(site, err))
            return site;
        site_close(site);
        return NULL;
    }
    error_set(err, ERROR_SYSTEM, "there is no backend \"%s\"", profile->backend);
    return NULL;
}

void site_close(struct site *site)
{
    if (!site)
        return;
    site->backend->close(site);
    buf_free(&site->caveats);
    buf_free(&site->lacking);
    free(site);
}

void site_set_reach(struct site *site, const char *identity)
{
    snprintf(site->reach, sizeof site->reach, "%s-%.16s", site->backend->name,
             digest_hex(digest_of(bytes_of(identity)).text));
}

void site_lacks_limit(struct site *site, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *caveat = mem_vprintf(format, args);
    va_end(args);
    buf_printf(&site->caveats, "%s\n", caveat);
    buf_printf(&site->lacking, "%s%s", site->lacking.len ? "; and " : "", caveat);
}

bool site_check_by_examining(struct site *site, bool is_suspect, struct error *err)
{
    (void)is_suspect;
    struct finding finding = {0};
    site->backend->examine(site, "bf-0", &finding);
    return finding.is_gone || error_set(err, ERROR_UNREACHABLE, "%s", finding.why);
}

char *order_mount_source(const struct sandbox_order *order, const struct mount *mount)
{
    static const char placeholder[] = "{tenant}";
    struct buf source = {0};
    const char *rest = mount->source;
    for (const char *at; (at = strstr(rest, placeholder)); rest = at + strlen(placeholder)) {
        buf_add(&source, rest, (size_t)(at - rest));
        buf_add_text(&source, order->tenant);
    }
    buf_add_text(&source, rest);
    return buf_steal(&source);
}
