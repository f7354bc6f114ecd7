#include "worker/backend/instances.h"

#include <stdio.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/backend/guest_program.h"

#define MARK_FORMAT 1

bool sites_prepare(struct sites *sites, const struct config *config, struct error *err)
{
    *sites = (struct sites){.host = {config, .fleet = sites->fleet, .guest = -1}};
    sites->count = config->profile_count;
    sites->items = mem_alloc(sites->count * sizeof(struct site *));
    if (!home_open(&sites->home, config, err))
        return false;
    sites->host.state_dir = sites->home.state_dir;
    sites->host.guest = guest_load(config, err);
    return sites->host.guest >= 0;
}

static json_object *load_mark(struct store *store, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct store_version version;
    if (!store_load(store, MARK_KEY, &text, &version, err))
        return NULL;
    AUTO_JS json_object *mark =
        *version.text ? js_parse(buf_bytes(&text)) : json_object_new_object();
    if (!*version.text) {
        char token[33];
        js_set_int(mark, "format", MARK_FORMAT);
        js_set_str(mark, "id", token_make(token, sizeof token));
        return store_swap(store, MARK_KEY, js_text(mark), &version, err) ? STEAL(mark) : NULL;
    }
    int64_t format = js_int(mark, "format", 0);
    if (format == MARK_FORMAT && js_str(mark, "id"))
        return STEAL(mark);
    error_set(err, ERROR_DAMAGED, MARK_KEY " in the blob store is %s",
              format > MARK_FORMAT ? "of a later format: upgrade boxfleet"
                                   : "damaged: stop all workers, and remove it");
    return NULL;
}

bool sites_identify(struct sites *sites, struct store *store, struct error *err)
{
    const struct config *config = sites->host.config;
    if (config->fleet) {
        snprintf(sites->fleet, sizeof sites->fleet, "%s", config->fleet);
        return true;
    }
    AUTO_JS json_object *mark = load_mark(store, err);
    /* Another worker was first, and may still be writing. */
    for (int64_t wait_ms = 5; !mark && err->code == ERROR_CONFLICT && wait_ms < 5000;
         wait_ms *= 2) {
        clock_sleep_ms(wait_ms);
        mark = load_mark(store, err);
    }
    if (!mark)
        return false;
    AUTO_FREE char *identity =
        mem_printf("%s\n%s\n%s", js_str(mark, "id"), config->redis_prefix, config->jobs_topic);
    snprintf(sites->fleet, sizeof sites->fleet, "fleet-%.16s",
             digest_hex(digest_of(bytes_of(identity)).text));
    return true;
}

bool sites_open(struct sites *sites, struct error *err)
{
    for (size_t i = 0; i < sites->count; i++) {
        const struct profile *profile = &sites->host.config->profiles[i];
        if (!sites->items[i] && !(sites->items[i] = site_open(&sites->host, profile, err)))
            return error_prefix(err, "profile %s", profile->name);
    }
    return true;
}

struct site *sites_of_profile(const struct sites *sites, const char *profile)
{
    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i] && text_equal(sites->items[i]->profile->name, profile))
            return sites->items[i];
    return NULL;
}

struct site *sites_in_reach(const struct sites *sites, const char *reach)
{
    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i] && text_equal(sites->items[i]->reach, reach))
            return sites->items[i];
    return NULL;
}

bool sites_clear(struct sites *sites, struct error *err)
{
    bool done = true;
    for (size_t i = 0; i < sites->count; i++) {
        struct site *site = sites->items[i];
        AUTO_JS json_object *names = json_object_new_array();
        done &= !site || site->backend->list(site, names, err);
        for (size_t n = 0; site && n < js_len(names); n++)
            done &= site->backend->destroy(site, js_str_at(names, n), err);
    }
    return done;
}

void sites_close(struct sites *sites)
{
    if (!sites->items)
        return;
    for (size_t i = 0; i < sites->count; i++)
        site_close(sites->items[i]);
    free(STEAL(sites->items));
    fd_close(&sites->host.guest);
    home_close(&sites->home);
}
