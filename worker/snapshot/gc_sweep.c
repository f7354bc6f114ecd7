/* A pass lists the store, and gathers old objects that no catalog refers to into batches, which
 * bound its memory. It drops from a batch what sessions and their jobs need, and removes the rest.
 * Nothing is locked, so the order matters:
 *
 * - A register job writes its objects before the catalog refers to them. The grace period protects
 *   them meanwhile. Their age is read again just before removal, since a rewrite renews it.
 * - A session pins only what a catalog had, and the catalog is read before the sessions. But a pin
 *   reaches Redis only when its job ends. So while a job runs that may have seen an earlier
 *   catalog, the tenant's skills wait for the next pass.
 * - A pin is in the session record before Redis forgets it, so those are read after Redis. */
#include "worker/snapshot/gc_sweep.h"

#include <string.h>

#include "lib/obs/log.h"
#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/session/record.h"
#include "worker/skills/catalog.h"

#define BATCH 20000
#define MAX_PAGES 1000000
#define MIRROR_LAG_MS 60000 /* allows for a revision's delay in reaching Redis, and clock skew */

static void strike(struct sweep *sweep, struct candidate *candidate)
{
    if (!candidate)
        return;
    map_remove(&sweep->batch, candidate->key);
    free(candidate->key);
    free(candidate);
}

void sweep_spare(struct sweep *sweep, const char *key)
{
    strike(sweep, map_get(&sweep->batch, key));
}

static void sweep_free(struct sweep *sweep)
{
    MAP_EACH (item, &sweep->batch)
        strike(sweep, item.value);
    map_free(&sweep->batch);
    free(sweep->tenant);
    free(sweep->cursor);
    json_object_put(sweep->listed);
    json_object_put(sweep->pinning);
}

char *sweep_tenant_of(const char *key)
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

enum gc_kind sweep_kind_of(const char *key)
{
    if (text_equal(after_hex(key, STORE_SPOOLS "/" SPOOL_PREFIX, SPOOL_DIGITS), "") ||
        text_starts(key, STORE_WRITERS "/"))
        return GC_SPOOLS;
    AUTO_FREE char *tenant = sweep_tenant_of(key);
    const char *rest = text_is_word(tenant) ? key + strlen(tenant) : "";
    size_t digits = (size_t)2 * DIGEST_BYTES;
    if (text_equal(after_hex(rest, "/" SHELF_BLOBS "/", digits), ""))
        return GC_BLOBS;
    if (text_equal(after_hex(rest, "/" SHELF_SKILLS "/", digits), ""))
        return GC_SKILLS;
    if (text_equal(after_hex(rest, "/" SHELF_SESSIONS "/", digits), ".json"))
        return GC_SESSIONS;
    const char *token = after_hex(rest, "/" SHELF_CHECKPOINTS "/", digits);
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

static bool catalog_spares(struct sweep *sweep, const char *key)
{
    AUTO_FREE char *tenant = sweep_tenant_of(key);
    if (!text_equal(tenant, sweep->tenant)) {
        struct error err;
        struct catalog *catalog = catalog_load(sweep->gc->store, tenant, &err);
        mem_set(&sweep->tenant, tenant);
        json_object_put(sweep->listed);
        sweep->listed = catalog ? ids_in(catalog, &err) : NULL;
        sweep->revision = catalog ? catalog->revision : 0;
        catalog_release(catalog);
        if (!sweep->listed) {
            log_error("the skills of tenant %s are not collected: %s", tenant, err.message);
            sweep->gc->refused++;
        }
    }
    return !sweep->listed || js_get(sweep->listed, strrchr(key, '/') + 1);
}

static void on_needs(void *arg, const redisReply *reply)
{
    struct sweep *sweep = arg;
    const redisReply *keys = reply_at(reply, 1);
    const redisReply *jobs = reply_at(reply, 2);
    sweep->redis_is_empty = !reply_count(reply);
    mem_set(&sweep->cursor, reply_text(reply_at(reply, 0)));
    for (size_t i = 0; i < reply_count(keys); i++)
        sweep_spare(sweep, reply_text(reply_at(keys, i)));
    for (size_t i = 0; i < reply_count(jobs); i++) {
        const char *tenant = reply_text(reply_at(reply_at(jobs, i), 0));
        int64_t admitted_ms = reply_int(reply_at(reply_at(jobs, i), 1)) / 1000;
        js_set_int(sweep->pinning, tenant,
                   MIN(admitted_ms, js_int(sweep->pinning, tenant, INT64_MAX)));
    }
}

bool sweep_refuse_empty_redis(struct error *err)
{
    return error_set(err, ERROR_SYSTEM,
                     "no fleet has used this Redis, or it is recovering, so it cannot tell what is "
                     "needed: check the settings \"redis\" and \"redis_prefix\"");
}

static bool strike_needed(struct sweep *sweep, struct error *err)
{
    struct gc *gc = sweep->gc;
    json_object_put(sweep->pinning);
    sweep->pinning = json_object_new_object();
    mem_set(&sweep->cursor, "-inf");
    for (int page = 0; page < MAX_PAGES; page++) {
        if (!gc->may_continue(gc->arg, err))
            return false;
        struct command command = redis_script(gc->redis, SCRIPT_GC_NEEDS);
        command_add_text(&command, sweep->cursor);
        if (!gc->ask(gc->arg, &command, on_needs, sweep, err))
            return error_prefix(err, "reading from Redis what the sessions need");
        if (sweep->redis_is_empty)
            return sweep_refuse_empty_redis(err);
        if (!*sweep->cursor)
            return true;
    }
    return error_set(err, ERROR_SYSTEM, "the sessions change faster than they can be read");
}

static bool may_be_pinned(const struct sweep *sweep, const struct candidate *candidate)
{
    AUTO_FREE char *tenant = sweep_tenant_of(candidate->key);
    return candidate->kind == GC_SKILLS &&
           js_int(sweep->pinning, tenant, INT64_MAX) - MIRROR_LAG_MS <= candidate->revision;
}

bool sweep_remove_if_old(struct sweep *sweep, const char *key, enum gc_kind kind, int64_t size,
                         struct error *err)
{
    struct gc *gc = sweep->gc;
    if (!gc->dry_run) {
        int64_t modified_ms;
        if (!store_modified(gc->store, key, &modified_ms, err))
            return err->code == ERROR_NOT_FOUND;
        if (modified_ms >= sweep->before_ms[kind])
            return true;
        if (!store_remove(gc->store, key, err))
            return false;
    }
    gc->removed[kind].count++;
    gc->removed[kind].bytes += size;
    return true;
}

static bool settle_batch(struct sweep *sweep, struct error *err)
{
    struct gc *gc = sweep->gc;
    if (map_count(&sweep->batch) && !(strike_needed(sweep, err) && records_spare_pins(sweep, err)))
        return false;
    MAP_EACH (item, &sweep->batch) {
        struct candidate *candidate = item.value;
        if (!gc->may_continue(gc->arg, err) ||
            !(may_be_pinned(sweep, candidate) ||
              sweep_remove_if_old(sweep, candidate->key, candidate->kind, candidate->size, err)))
            return false;
        strike(sweep, candidate);
    }
    return true;
}

static bool consider(void *arg, const struct store_item *item, struct error *err)
{
    struct sweep *sweep = arg;
    struct gc *gc = sweep->gc;
    enum gc_kind kind = sweep_kind_of(item->key);
    if (!gc->may_continue(gc->arg, err))
        return false;
    if (kind == GC_KINDS)
        return !text_ends(item->key, STORE_LOCK) || records_consider_lock(sweep, item, err);
    gc->seen[kind].count++;
    gc->seen[kind].bytes += item->size;
    if (kind == GC_SESSIONS)
        return records_consider(sweep, item, err);
    if (kind == GC_CHECKPOINTS)
        return records_consider_checkpoint(sweep, item, err);
    if (item->modified_ms >= sweep->before_ms[kind] || map_get(&sweep->batch, item->key) ||
        (kind == GC_SKILLS && catalog_spares(sweep, item->key)))
        return true;
    if (kind == GC_SPOOLS)
        return sweep_remove_if_old(sweep, item->key, kind, item->size, err);

    struct candidate *candidate = mem_alloc(sizeof *candidate);
    *candidate = (struct candidate){mem_strdup(item->key), kind, item->size, sweep->revision};
    map_put(&sweep->batch, candidate->key, candidate);
    return map_count(&sweep->batch) < BATCH || settle_batch(sweep, err);
}

bool gc_run(struct gc *gc, struct error *err)
{
    int64_t now_ms = clock_wall_ms();
    CLEANUP(sweep_free) struct sweep sweep = {gc};
    sweep.before_ms[GC_BLOBS] = now_ms - gc->config->attachment_retain_sec * 1000;
    sweep.before_ms[GC_SKILLS] = now_ms - gc->config->gc_grace_sec * 1000;
    sweep.before_ms[GC_SPOOLS] = sweep.before_ms[GC_CHECKPOINTS] = sweep.before_ms[GC_SKILLS];
    return store_list(gc->store, gc->tenant, consider, &sweep, err) && settle_batch(&sweep, err);
}
