/* Decides whether the cache has the image that a sandbox needs, and has it loaded if not. */
#include "worker/backend/image/cache.h"

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/stoppable.h"
#include "lib/util/text.h"
#include "worker/backend/image/folder.h"
#include "worker/backend/image/loader.h"
#include "worker/backend/image/registry.h"
#include "worker/backend/pin.h"

#define MAINTENANCE_MS 2000
#define WALK_PAUSE_FACTOR 50 /* watching a folder takes 2% of a core at most */
#define MAX_LOAD_TRIES 3

struct image_cache {
    const struct profile *profile;
    const char *state_dir;
    struct image_store store;
    struct image_loader *loader;

    /* The profile's folder was compared with its record, and is watched from then on. */
    atomic_bool is_folder_watched;

    atomic_bool has_maintenance; /* the thread starts when an image is first needed */
    struct stoppable maintenance;
};

struct image_cache *image_cache_new(const struct backend_host *host, const struct profile *profile)
{
    struct image_cache *cache = mem_alloc(sizeof *cache);
    cache->profile = profile;
    cache->state_dir = host->state_dir;
    image_store_init(&cache->store, host);
    cache->loader = image_loader_new(&cache->store, text_equal(profile->pull, "always"),
                                     host->config->stall_sec);
    return cache;
}

void image_cache_free(struct image_cache *cache)
{
    if (!cache)
        return;
    cache->store.is_stopping = true;
    if (cache->has_maintenance)
        stoppable_stop(&cache->maintenance);
    image_loader_free(cache->loader);
    image_store_free(&cache->store);
    free(cache);
}

static bool has_skopeo_if_needed(const struct profile *profile, struct error *err)
{
    AUTO_FREE char *program = image_registry_find_skopeo(err);
    return program || text_equal(profile->pull, "never");
}

static bool check_source(const struct image_cache *cache, struct error *err)
{
    const struct profile *profile = cache->profile;
    struct image_source source;
    if (!image_source_examine(&source, profile->image, true, err))
        return false;
    if (source.kind == IMAGE_REGISTRY)
        return has_skopeo_if_needed(profile, err);
    AUTO_FREE char *folder = source.kind == IMAGE_FOLDER ? realpath(source.name, NULL) : NULL;
    return !folder || !path_below(cache->state_dir, folder) ||
           error_set(err, ERROR_SYSTEM, "it contains state_dir, where its copy would go");
}

bool image_cache_check_profile(const struct image_cache *cache, struct buf *warnings,
                               struct error *err)
{
    if (js_len(js_get(cache->profile->choices, "images")) &&
        !has_skopeo_if_needed(cache->profile, err))
        buf_printf(warnings, "choices.images: %s\n", err->message);
    const char *name = cache->profile->image;
    return !name || check_source(cache, err) || error_prefix(err, "the image %s", name);
}

/* Without its record, the next start loads the folder again. */
static void forget_folder_if_changed(struct image_cache *cache)
{
    const char *path = cache->profile->image;
    struct image_record record;
    struct digest now;
    struct error ignored;
    if (image_record_read(&cache->store, path, &record) &&
        image_folder_fingerprint(path, &cache->store.is_stopping, &now, &ignored) &&
        !text_equal(now.text, record.fingerprint.text)) {
        image_record_remove(&cache->store, path);
        log_info("the image %s has changed", path);
    }
}

static void *maintain(void *arg)
{
    struct image_cache *cache = arg;
    int64_t walk_at_ms = 0;
    while (stoppable_sleep(&cache->maintenance, MAINTENANCE_MS)) {
        image_store_trim(&cache->store);
        int64_t started_ms = clock_ms();
        if (cache->is_folder_watched && started_ms >= walk_at_ms) {
            forget_folder_if_changed(cache);
            walk_at_ms = started_ms + WALK_PAUSE_FACTOR * (clock_ms() - started_ms);
        }
    }
    return NULL;
}

static bool start_maintenance(struct image_cache *cache, struct error *err)
{
    if (atomic_exchange(&cache->has_maintenance, true) ||
        stoppable_start(&cache->maintenance, maintain, cache))
        return true;
    cache->has_maintenance = false;
    return error_system(err, "starting a thread");
}

/* Whether the record of a source can be used without looking at more than its stamp. */
static bool trusts_record(const struct image_cache *cache, const struct image_source *source)
{
    bool is_always = text_equal(cache->profile->pull, "always");
    if (source->kind == IMAGE_REGISTRY)
        return !is_always || image_reference_digest(source->name);
    return source->kind != IMAGE_FOLDER || (!is_always && cache->is_folder_watched);
}

static bool acquire_source(struct image_cache *cache, const struct image_source *source,
                           const struct deadline *deadline, struct image *image, struct error *err)
{
    struct image_record record;
    if (trusts_record(cache, source) && image_record_read(&cache->store, source->name, &record) &&
        text_equal(record.stamp.text, source->stamp.text) &&
        image_store_open(&cache->store, &record.pin, image))
        return true;
    if (source->kind == IMAGE_REGISTRY && text_equal(cache->profile->pull, "never"))
        return error_set(err, ERROR_SYSTEM, "this host lacks it: set \"pull\" to missing");
    for (int tries = 0; tries < MAX_LOAD_TRIES; tries++) {
        if (!image_loader_await(cache->loader, source, deadline, &record.pin, err))
            return false;
        if (source->kind == IMAGE_FOLDER)
            cache->is_folder_watched = true;
        if (image_store_open(&cache->store, &record.pin, image))
            return true;
    }
    return error_set(err, ERROR_SYSTEM,
                     "it was evicted as soon as it was loaded: raise image_cache_bytes");
}

static bool acquire_named(struct image_cache *cache, const char *name,
                          const struct deadline *deadline, struct image *image, struct error *err)
{
    struct image_source source;
    bool is_configured = text_equal(name, cache->profile->image);
    return (image_source_examine(&source, name, is_configured, err) &&
            acquire_source(cache, &source, deadline, image, err)) ||
           error_prefix(err, "the image %s", name);
}

struct search {
    struct image_cache *cache;
    const struct deadline *deadline;
    struct image *image;
};

static enum pin_outcome try_name(void *arg, const struct sandbox_spec *attempt, struct error *err)
{
    const struct search *search = arg;
    struct error ignored;
    if (!acquire_named(search->cache, attempt->profile->image, search->deadline, search->image,
                       err))
        return err->code != ERROR_DISK_FULL && deadline_check(search->deadline, &ignored)
                   ? PIN_MISSING
                   : PIN_FAILED;
    if (image_pin_check(attempt, &search->image->pin, err))
        return PIN_FOUND;
    image_close(search->image);
    return PIN_MISSING;
}

bool image_acquire(struct image_cache *cache, const struct sandbox_spec *spec, struct image *image,
                   struct error *err)
{
    static const enum pin_name order[] = {PIN_BY_REFERENCE, PIN_BY_PROFILE, PIN_END};
    const struct deadline deadline = {clock_ms() + (int64_t)(cache->profile->start_sec * 1000),
                                      spec};
    if (!start_maintenance(cache, err))
        return false;
    if (!spec->pin)
        return acquire_named(cache, spec->profile->image, &deadline, image, err);
    return image_store_open(&cache->store, spec->pin, image) ||
           image_pin_search(spec, order, try_name, &(struct search){cache, &deadline, image}, err);
}
