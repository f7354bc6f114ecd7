/* A pass lists the store, and gathers old objects that no catalog refers to into batches, which
 * bound its memory. It drops from a batch what sessions and their jobs need, and removes the rest.
 * Nothing is locked, so the order matters:
 *
 * - A register job writes its objects before the catalog refers to them. The grace period protects
 *   them meanwhile. Their age is read again just before removal, since a rewrite renews it.
 * - A session pins only what a catalog had, and the catalog is read before the sessions. But a pin
 *   reaches Redis only when its job ends. So while a job runs that may have seen an earlier
 *   catalog, the tenant's skills wait for the next pass.
 * - A pin is in the session record before Redis forgets it, so those are read after Redis.
 *
 * When the listing leaves a tenant, packs.c collects its snapshots. */
#include "worker/snapshot/gc/private.h"

#include <string.h>

#include "lib/obs/log.h"
#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/skills/catalog.h"
#include "worker/snapshot/names.h"
#include "worker/snapshot/pins.h"
#include "worker/snapshot/record.h"

#define BATCH 20000
#define CACHE_BYTES (8 * MIB)
#define MAX_PAGES 1000000
#define MIRROR_LAG_MS 60000 /* allows for a revision's delay in reaching Redis, and clock skew */

static void drop_candidate(struct gc_pass *pass, struct candidate *candidate)
{
    if (!candidate)
        return;
    map_remove(&pass->batch, candidate->key);
    free(candidate->key);
    free(candidate);
}

void gc_keep(struct gc_pass *pass, const char *key)
{
    drop_candidate(pass, map_get(&pass->batch, key));
}

static void pass_free(struct gc_pass *pass)
{
    MAP_EACH (item, &pass->batch)
        drop_candidate(pass, item.value);
    map_free(&pass->batch);
    piece_cache_free(pass->cache);
    free(pass->tenant);
    json_object_put(pass->catalog_ids);
    json_object_put(pass->pinning);
}

char *gc_tenant_of(const char *key)
{
    return mem_strndup(key, strcspn(key, "/"));
}

/* What follows `prefix` and that many hex digits. NULL if `text` is NULL, or starts otherwise. */
static const char *after_hex(const char *text, const char *prefix, size_t digits)
{
    size_t len = strlen(prefix);
    return text && text_starts(text, prefix) && strspn(text + len, "0123456789abcdef") == digits
               ? text + len + digits
               : NULL;
}

static bool is_of_snapshots(const char *key)
{
    struct pack_id id;
    AUTO_FREE char *name = name_of_key(key);
    return name || pack_id_of_key(key, &id) || pin_destination_of_key(key, &id);
}

enum gc_kind gc_kind_of(const char *key)
{
    if (text_equal(after_hex(key, STORE_SPOOLS "/" SPOOL_PREFIX, SPOOL_DIGITS), "") ||
        text_starts(key, STORE_WRITERS "/"))
        return GC_SPOOLS;
    AUTO_FREE char *tenant = gc_tenant_of(key);
    const char *rest = text_is_word(tenant) ? key + strlen(tenant) : "";
    size_t digits = (size_t)2 * DIGEST_BYTES;
    if (text_equal(after_hex(rest, "/" BLOB_DIR_BLOBS "/", digits), ""))
        return GC_BLOBS;
    if (text_equal(after_hex(rest, "/" BLOB_DIR_SKILLS "/", digits), ""))
        return GC_SKILLS;
    if (text_equal(after_hex(rest, "/" BLOB_DIR_SESSIONS "/", digits), ".json"))
        return GC_SESSIONS;
    if (*rest && is_of_snapshots(key))
        return GC_SNAPSHOTS;
    const char *token = after_hex(rest, "/" BLOB_DIR_CHECKPOINTS "/", digits);
    return text_equal(after_hex(token, "-", CHECKPOINT_TOKEN_DIGITS), ".tar.zst") ? GC_CHECKPOINTS
                                                                                  : GC_KINDS;
}

static json_object *ids_in(const struct catalog *catalog, struct error *err)
{
    static const char *const fields[] = {"package", "instructions"};
    if (!catalog->revision) {
        error_set(err, ERROR_STORE_FAILED, "it has no catalog.json: restore that from a backup");
        return NULL;
    }
    AUTO_JS json_object *ids = json_object_new_object();
    JS_EACH (skill, catalog->skills)
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            const char *id = js_str_or(skill.value, fields[i], "");
            if (!digest_valid(id)) {
                error_set(err, ERROR_STORE_FAILED,
                          "its catalog's entry for %s is damaged: register that again", skill.key);
                return NULL;
            }
            js_set_bool(ids, digest_hex(id), true);
        }
    return STEAL(ids);
}

struct repo gc_repo(const struct gc_pass *pass, const char *tenant)
{
    return (struct repo){.store = pass->gc->store,
                         .tenant = tenant,
                         .cache = pass->cache,
                         .on_progress = pass->gc->may_continue,
                         .arg = pass->gc->arg};
}

static void log_problem(struct gc *gc, const char *tenant, const char *what,
                        const struct error *err)
{
    log_error("the %s of tenant %s are not all collected: %s", what, tenant, err->message);
    gc->problems++;
}

bool gc_report(struct gc *gc, const char *tenant, const char *what, const struct error *err)
{
    switch (err->code) {
    case ERROR_CONFLICT:
    case ERROR_DAMAGED:
    case ERROR_DISK_FULL:
    case ERROR_NOT_FOUND:
    case ERROR_STORE_FAILED:
        log_problem(gc, tenant, what, err);
        return true;
    default:
        return false;
    }
}

static bool catalog_refers_to(struct gc_pass *pass, const char *key)
{
    if (!pass->has_read_catalog) {
        struct error err;
        struct catalog *catalog = catalog_load(pass->gc->store, pass->tenant, &err);
        pass->has_read_catalog = true;
        js_replace(&pass->catalog_ids, catalog ? ids_in(catalog, &err) : NULL);
        pass->revision = catalog ? catalog->revision : 0;
        catalog_release(catalog);
        if (!pass->catalog_ids)
            log_problem(pass->gc, pass->tenant, "skills", &err);
    }
    return !pass->catalog_ids || js_get(pass->catalog_ids, strrchr(key, '/') + 1);
}

static void keep_page(struct gc_pass *pass, const struct gc_references_reply *page)
{
    for (size_t i = 0; i < js_len(page->objects); i++)
        gc_keep(pass, js_str_at(page->objects, i));
    for (size_t i = 0; i < page->pinning_jobs.count; i++) {
        const struct pinning_job *job = &page->pinning_jobs.items[i];
        js_set_int(pass->pinning, job->tenant,
                   MIN(job->admitted_us / 1000, js_int(pass->pinning, job->tenant, INT64_MAX)));
    }
}

bool gc_fail_empty_redis(struct error *err)
{
    return error_set(err, ERROR_SYSTEM,
                     "no fleet has used this Redis, or it is recovering, so it cannot tell what is "
                     "needed: if that lasts, check the settings \"redis\" and \"redis_prefix\"");
}

static bool keep_needed(struct gc_pass *pass, struct error *err)
{
    struct gc *gc = pass->gc;
    js_replace(&pass->pinning, json_object_new_object());
    AUTO_REPLY struct gc_references_reply reply = {0};
    for (int page = 0; page < MAX_PAGES; page++) {
        if (!gc->may_continue(gc->arg, err))
            return false;
        struct gc_references_args args = {.cursor = reply.cursor};
        if (!script_wait(gc->redis, script_gc_references_into(&args, &reply), err))
            return error_prefix(err, "reading from Redis what the sessions need");
        if (reply.verdict != SCRIPT_OK)
            return gc_fail_empty_redis(err);
        keep_page(pass, &reply);
        if (!reply.cursor)
            return true;
    }
    return error_set(err, ERROR_SYSTEM, "the sessions change faster than they can be read");
}

static bool may_be_pinned(const struct gc_pass *pass, const struct candidate *candidate)
{
    AUTO_FREE char *tenant = gc_tenant_of(candidate->key);
    return candidate->kind == GC_SKILLS &&
           js_int(pass->pinning, tenant, INT64_MAX) - MIRROR_LAG_MS <= candidate->revision;
}

bool gc_remove_if_old(struct gc_pass *pass, const char *key, enum gc_kind kind, int64_t size,
                      struct error *err)
{
    struct gc *gc = pass->gc;
    if (!gc->dry_run) {
        int64_t modified_ms;
        if (!store_modified(gc->store, key, &modified_ms, err))
            return err->code == ERROR_NOT_FOUND;
        if (modified_ms >= pass->before_ms[kind])
            return true;
        if (!store_remove(gc->store, key, err))
            return false;
    }
    gc->removed[kind].count++;
    gc->removed[kind].bytes += size;
    return true;
}

static bool flush_batch(struct gc_pass *pass, struct error *err)
{
    struct gc *gc = pass->gc;
    if (map_count(&pass->batch) && !(keep_needed(pass, err) && gc_keep_active_skills(pass, err)))
        return false;
    MAP_EACH (item, &pass->batch) {
        struct candidate *candidate = item.value;
        if (!gc->may_continue(gc->arg, err) ||
            !(may_be_pinned(pass, candidate) ||
              gc_remove_if_old(pass, candidate->key, candidate->kind, candidate->size, err)))
            return false;
        drop_candidate(pass, candidate);
    }
    return true;
}

/* Garbage goes before any history does. */
static bool finish_tenant(struct gc_pass *pass, struct error *err)
{
    struct gc *gc = pass->gc;
    if (!pass->has_snapshots)
        return true;
    struct repo repo = gc_repo(pass, pass->tenant);
    if (!gc_collect_packs(gc, &repo, err))
        return gc_report(gc, repo.tenant, "snapshots", err);
    int64_t limit = config_quota(gc->config, repo.tenant).max_bytes;
    if (!limit || gc->dry_run || pass->tenant_bytes + gc->room_bytes <= limit)
        return true;
    if (!flush_batch(pass, err))
        return false;
    return gc_trim_history(gc, &repo, limit, err) || gc_report(gc, repo.tenant, "snapshots", err);
}

/* Either kind of store lists a tenant's objects in one run. */
static bool follow_tenant(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    AUTO_FREE char *tenant = gc_tenant_of(item->key);
    if (!text_equal(tenant, pass->tenant)) {
        if (!finish_tenant(pass, err))
            return false;
        mem_set(&pass->tenant, tenant);
        pass->tenant_bytes = 0;
        pass->has_snapshots = false;
        pass->has_read_catalog = false;
    }
    pass->tenant_bytes += item->size;
    return true;
}

static bool visit(void *arg, const struct store_item *item, struct error *err)
{
    struct gc_pass *pass = arg;
    struct gc *gc = pass->gc;
    enum gc_kind kind = gc_kind_of(item->key);
    if (!gc->may_continue(gc->arg, err) || !follow_tenant(pass, item, err))
        return false;
    if (gc->snapshots_only && kind != GC_SNAPSHOTS)
        return true;
    if (kind == GC_KINDS)
        return !text_ends(item->key, STORE_LOCK) || gc_visit_lock(pass, item, err);
    gc->seen[kind].count++;
    gc->seen[kind].bytes += item->size;
    if (kind == GC_SNAPSHOTS) {
        pass->has_snapshots = true;
        return true;
    }
    if (kind == GC_SESSIONS)
        return gc_visit_session(pass, item, err);
    if (kind == GC_CHECKPOINTS)
        return gc_visit_checkpoint(pass, item, err);
    if (item->modified_ms >= pass->before_ms[kind] || map_get(&pass->batch, item->key) ||
        (kind == GC_SKILLS && catalog_refers_to(pass, item->key)))
        return true;
    if (kind == GC_SPOOLS)
        return gc_remove_if_old(pass, item->key, kind, item->size, err);

    struct candidate *candidate = mem_alloc(sizeof *candidate);
    *candidate = (struct candidate){mem_strdup(item->key), kind, item->size, pass->revision};
    map_put(&pass->batch, candidate->key, candidate);
    return map_count(&pass->batch) < BATCH || flush_batch(pass, err);
}

bool gc_run(struct gc *gc, struct error *err)
{
    int64_t now_ms = clock_wall_ms();
    CLEANUP(pass_free) struct gc_pass pass = {.gc = gc, .cache = piece_cache_new(CACHE_BYTES)};
    pass.before_ms[GC_BLOBS] = now_ms - gc->config->attachment_retain_sec * 1000;
    pass.before_ms[GC_SKILLS] = now_ms - gc->config->gc_grace_sec * 1000;
    pass.before_ms[GC_SPOOLS] = pass.before_ms[GC_CHECKPOINTS] = pass.before_ms[GC_SKILLS];
    return store_list(gc->store, gc->tenant, visit, &pass, err) && finish_tenant(&pass, err) &&
           flush_batch(&pass, err);
}
