#include "worker/skills/catalog.h"

#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_CACHED 1024
#define CONFLICT_TIMEOUT_MS 30000

void catalogs_init(struct catalogs *catalogs, struct store *store, struct redis *redis)
{
    *catalogs = (struct catalogs){store, redis, PTHREAD_MUTEX_INITIALIZER};
}

void catalog_release(struct catalog *catalog)
{
    if (!catalog || --catalog->references > 0)
        return;
    json_object_put(catalog->skills);
    json_object_put(catalog->aliases);
    free(catalog->tenant);
    free(catalog);
}

static void uncache(struct catalogs *catalogs, struct catalog *catalog)
{
    map_remove(&catalogs->by_tenant, catalog->tenant);
    catalog_release(catalog);
}

void catalogs_free(struct catalogs *catalogs)
{
    MAP_EACH (item, &catalogs->by_tenant)
        uncache(catalogs, item.value);
    map_free(&catalogs->by_tenant);
}

json_object *catalog_entry(const struct catalog *catalog, const char *name)
{
    return js_get(catalog->skills, name);
}

json_object *skill_info(const char *name, const json_object *entry)
{
    static const char *const shown[] = {"description", "digest",     "file_count",
                                        "bytes",       "updated_at", "aliases"};
    json_object *info = json_object_new_object();
    js_set_str(info, "name", name);
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        js_copy_member(info, entry, shown[i]);
    return info;
}

static struct catalog *catalog_of(const char *tenant, json_object *document)
{
    struct catalog *catalog = mem_alloc(sizeof *catalog);
    *catalog =
        (struct catalog){1, mem_strdup(tenant), js_int(document, "revision", 0),
                         json_object_get(js_get(document, "skills")), json_object_new_object()};
    JS_EACH (skill, catalog->skills)
        if (js_len(js_get(skill.value, "aliases")))
            js_set(catalog->aliases, skill.key, js_copy(js_get(skill.value, "aliases")));
    return catalog;
}

static char *key_of(const char *tenant)
{
    return mem_printf("%s/catalog.json", tenant);
}

static json_object *read_document(struct store *store, const char *tenant,
                                  struct store_version *version, struct error *err)
{
    AUTO_FREE char *key = key_of(tenant);
    AUTO_BUF struct buf text = {0};
    if (!store_load(store, key, &text, version, err))
        return NULL;
    if (!*version->text)
        buf_printf(&text, "{\"format\":%d,\"revision\":0,\"skills\":{}}", CATALOG_FORMAT);
    AUTO_JS json_object *document = js_parse(buf_bytes(&text));
    if (js_int(document, "format", 0) > CATALOG_FORMAT)
        error_set(err, ERROR_STORE_FAILED,
                  "%s in the blob store is of a later format: upgrade boxfleet", key);
    else if (!json_object_is_type(js_get(document, "skills"), json_type_object))
        error_set(err, ERROR_STORE_FAILED,
                  "%s in the blob store is damaged: restore it from a backup", key);
    else
        return STEAL(document);
    return NULL;
}

struct catalog *catalog_load(struct store *store, const char *tenant, struct error *err)
{
    struct store_version version;
    AUTO_JS json_object *document = read_document(store, tenant, &version, err);
    return document ? catalog_of(tenant, document) : NULL;
}

struct catalog *catalog_cached(struct catalogs *catalogs, const char *tenant, int64_t revision)
{
    pthread_mutex_lock(&catalogs->lock);
    struct catalog *catalog = map_get(&catalogs->by_tenant, tenant);
    /* Revision 0 after a later one means that the tenant has been deleted. */
    if (catalog && (revision > 0 ? catalog->revision >= revision : catalog->revision == revision))
        catalog->references++;
    else
        catalog = NULL;
    pthread_mutex_unlock(&catalogs->lock);
    return catalog;
}

static void cache(struct catalogs *catalogs, struct catalog *catalog)
{
    pthread_mutex_lock(&catalogs->lock);
    struct catalog *previous = map_get(&catalogs->by_tenant, catalog->tenant);
    if (!previous || previous->revision < catalog->revision || !catalog->revision) {
        if (previous || map_count(&catalogs->by_tenant) >= MAX_CACHED)
            uncache(catalogs, previous ? previous : map_first(&catalogs->by_tenant).value);
        catalog->references++;
        map_put(&catalogs->by_tenant, catalog->tenant, catalog);
    }
    pthread_mutex_unlock(&catalogs->lock);
}

static void mirror(struct catalogs *catalogs, const struct catalog *catalog)
{
    AUTO_JS json_object *digests = json_object_new_object();
    JS_EACH (skill, catalog->skills)
        js_set_str(digests, skill.key, js_str_or(skill.value, "digest", ""));
    struct catalog_mirror_args args = {
        .tenant = catalog->tenant, .revision = catalog->revision, .digests = digests};
    script_wait(catalogs->redis, script_catalog_mirror(&args, NULL, NULL), NULL);
}

/* A missing catalog that Redis knows of is an error: treating it as empty would deactivate every
 * skill, and writing a new one would let the blob GC remove their packages. */
static bool check_exists(const char *tenant, int64_t stored, int64_t known, struct error *err)
{
    return stored > 0 || known <= 0 ||
           error_set(err, ERROR_STORE_FAILED,
                     "%s/catalog.json is missing from the blob store: check the setting \"blobs\", "
                     "or restore it from a backup. To discard the tenant's skills, remove it from "
                     "the Redis hash `catalogs`",
                     tenant);
}

struct catalog *catalog_get(struct catalogs *catalogs, const char *tenant, int64_t revision,
                            struct error *err)
{
    struct catalog *catalog = catalog_cached(catalogs, tenant, revision);
    if (catalog || !(catalog = catalog_load(catalogs->store, tenant, err)))
        return catalog;
    if (!check_exists(tenant, catalog->revision, revision, err)) {
        catalog_release(catalog);
        return NULL;
    }
    cache(catalogs, catalog);
    if (catalog->revision > revision)
        mirror(catalogs, catalog);
    return catalog;
}

static struct catalog *try_update(struct store *store, const struct catalog *known,
                                  catalog_edit_fn *edit, void *arg, struct error *err)
{
    const char *tenant = known->tenant;
    struct store_version version;
    AUTO_JS json_object *document = read_document(store, tenant, &version, err);
    if (!document || !check_exists(tenant, js_int(document, "revision", 0), known->revision, err))
        return NULL;
    /* Using the time keeps revisions increasing even if the store was emptied or restored. */
    int64_t revision = MAX(js_int(document, "revision", 0) + 1, clock_wall_ms());
    AUTO_FREE char *before = mem_strdup(js_text(document).data);
    if (!edit(arg, js_get(document, "skills"), revision, err))
        return NULL;
    if (text_equal(before, js_text(document).data))
        return catalog_of(tenant, document);

    js_set_int(document, "revision", revision);
    struct bytes text = js_text(document);
    if (text.len > strlen(before) + 32 &&
        (js_len(js_get(document, "skills")) > CATALOG_MAX_SKILLS ||
         text.len > STORE_DOCUMENT_MAX / 2)) {
        error_set(err, ERROR_QUOTA_EXCEEDED,
                  "the tenant's catalog is full at %d skills or %zu bytes: delete some",
                  CATALOG_MAX_SKILLS, STORE_DOCUMENT_MAX / 2);
        return NULL;
    }
    AUTO_FREE char *key = key_of(tenant);
    return store_swap(store, key, text, &version, err) ? catalog_of(tenant, document) : NULL;
}

bool catalog_update(struct catalogs *catalogs, struct catalog **catalog, catalog_edit_fn *edit,
                    void *arg, struct error *err)
{
    int64_t deadline_ms = clock_ms() + CONFLICT_TIMEOUT_MS;
    struct catalog *updated;
    for (unsigned spread_ms = 4; !(updated = try_update(catalogs->store, *catalog, edit, arg, err));
         spread_ms = MIN(2 * spread_ms, 256)) {
        if (err->code != ERROR_CONFLICT)
            return false;
        if (clock_ms() > deadline_ms)
            return error_set(err, ERROR_STORE_FAILED, "the skill catalog stayed busy: %s",
                             err->message);
        clock_sleep_ms(1 + clock_us() % spread_ms); /* jitter */
    }
    cache(catalogs, updated);
    mirror(catalogs, updated);
    catalog_release(*catalog);
    *catalog = updated;
    return true;
}
