/* The part of the blob GC that reads session records. */
#include <string.h>

#include "lib/obs/log.h"
#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/session/record.h"
#include "worker/snapshot/gc_sweep.h"

struct found {
    struct store_version version; /* empty if there is no such record */
    char *session;                /* TENANT:SESSION */
    char *checkpoint;             /* its key, or NULL */
    json_object *record;
    json_object *skills;
};

static void found_free(struct found *found)
{
    free(found->session);
    free(found->checkpoint);
    json_object_put(found->record);
    json_object_put(found->skills);
}

static bool is_sound(const struct found *found, const char *key)
{
    AUTO_FREE char *own_key = record_key(found->session);
    const json_object *checkpoint = js_get(found->record, "checkpoint");
    JS_EACH (skill, found->skills)
        if (!digest_valid(js_str_or(skill.value, "package", "")) ||
            !digest_valid(js_str_or(skill.value, "instructions", "")))
            return false;
    return text_equal(own_key, key) && js_int(found->record, "expires_ms", 0) > 0 &&
           json_object_is_type(found->skills, json_type_object) &&
           (!checkpoint || text_is_word(js_str_or(checkpoint, "token", "")));
}

/* Fails unless the session record is missing, or valid enough to know what it refers to. */
static bool find(struct found *found, struct store *store, const char *key, struct error *err)
{
    found->record = record_read(store, key, &found->version, err);
    if (!found->record || !*found->version.text)
        return found->record;
    AUTO_FREE char *tenant = sweep_tenant_of(key);
    const char *skills = js_str_or(js_get(found->record, "fields"), "skills", "null");
    const json_object *checkpoint = js_get(found->record, "checkpoint");
    found->session = mem_printf("%s:%s", tenant, js_str_or(found->record, "session", ""));
    found->skills = js_parse(bytes_of(*skills ? skills : "{}"));
    found->checkpoint = checkpoint ? record_checkpoint_key(found->session, checkpoint) : NULL;
    return is_sound(found, key) ||
           error_set(err, ERROR_DAMAGED, "%s is damaged: restore it from a backup, or remove it",
                     key);
}

static void on_known(void *arg, const redisReply *reply)
{
    *(int64_t *)arg = reply->type == REDIS_REPLY_INTEGER ? reply_int(reply) : -1;
}

/* An active session does not rewrite its record for every job, so Redis decides if it expired. */
static bool check_expiry(struct gc *gc, const struct found *found, bool *is_over, struct error *err)
{
    *is_over = false;
    if (!found->session || js_int(found->record, "expires_ms", 0) >= clock_wall_ms())
        return true;
    int64_t known = -1;
    struct command command = redis_script(gc->redis, SCRIPT_GC_KNOWS);
    command_add_text(&command, found->session);
    if (!gc->ask(gc->arg, &command, on_known, &known, err))
        return error_prefix(err, "reading from Redis which sessions are in use");
    *is_over = known == 0;
    return known >= 0 || sweep_refuse_empty_redis(err);
}

static bool remove_checkpoint(struct gc *gc, const struct found *found, struct error *err)
{
    int64_t modified_ms;
    if (!store_modified(gc->store, found->checkpoint, &modified_ms, err))
        return err->code == ERROR_NOT_FOUND;
    if (!gc->dry_run && !store_remove(gc->store, found->checkpoint, err))
        return false;
    gc->removed[GC_CHECKPOINTS].count++;
    gc->removed[GC_CHECKPOINTS].bytes += js_int(js_get(found->record, "checkpoint"), "bytes", 0);
    return true;
}

/* Removes the session record first: a leftover checkpoint is harmless, and is collected later. */
bool records_consider(struct sweep *sweep, const struct store_item *item, struct error *err)
{
    struct gc *gc = sweep->gc;
    CLEANUP(found_free) struct found found = {0};
    struct error cause;
    if (!find(&found, gc->store, item->key, &cause)) {
        log_error("a session's checkpoints and its tenant's skills are not collected: %s",
                  cause.message);
        gc->refused++;
        return true;
    }
    bool is_over;
    if (!check_expiry(gc, &found, &is_over, err))
        return false;
    if (!is_over)
        return true;
    if (!gc->dry_run && !store_discard(gc->store, item->key, &found.version, err))
        return err->code == ERROR_CONFLICT; /* the session has just been used again */
    gc->removed[GC_SESSIONS].count++;
    gc->removed[GC_SESSIONS].bytes += item->size;
    return !found.checkpoint || remove_checkpoint(gc, &found, err);
}

/* A checkpoint is written before its session record refers to it; the grace period protects it. */
bool records_consider_checkpoint(struct sweep *sweep, const struct store_item *item,
                                 struct error *err)
{
    if (item->modified_ms >= sweep->before_ms[GC_CHECKPOINTS])
        return true;
    AUTO_FREE char *tenant = sweep_tenant_of(item->key);
    AUTO_FREE char *key = mem_printf("%s/" SHELF_SESSIONS "/%.*s.json", tenant, 2 * DIGEST_BYTES,
                                     strrchr(item->key, '/') + 1);
    CLEANUP(found_free) struct found found = {0};
    struct error ignored; /* reported when the pass reaches the session record */
    return !find(&found, sweep->gc->store, key, &ignored) ||
           text_equal(found.checkpoint, item->key) ||
           sweep_remove_if_old(sweep, item->key, GC_CHECKPOINTS, item->size, err);
}

/* A lock file is orphaned if the first write of its session record failed. */
bool records_consider_lock(struct sweep *sweep, const struct store_item *item, struct error *err)
{
    struct gc *gc = sweep->gc;
    AUTO_FREE char *key = mem_strndup(item->key, strlen(item->key) - strlen(STORE_LOCK));
    int64_t modified_ms;
    struct error cause;
    if (gc->dry_run || item->modified_ms >= sweep->before_ms[GC_SPOOLS] ||
        sweep_kind_of(key) != GC_SESSIONS || store_modified(gc->store, key, &modified_ms, &cause) ||
        cause.code != ERROR_NOT_FOUND)
        return true;
    return store_discard(gc->store, key, &(struct store_version){0}, err) ||
           err->code == ERROR_CONFLICT;
}

struct pins {
    struct sweep *sweep;
    const char *tenant;
    bool in_doubt;
};

static bool read_pins(void *arg, const struct store_item *item, struct error *err)
{
    static const char *const fields[] = {"package", "instructions"};
    struct pins *pins = arg;
    struct gc *gc = pins->sweep->gc;
    if (!gc->may_continue(gc->arg, err))
        return false;
    if (pins->in_doubt || sweep_kind_of(item->key) != GC_SESSIONS)
        return true;
    CLEANUP(found_free) struct found found = {0};
    struct error ignored;
    pins->in_doubt = !find(&found, gc->store, item->key, &ignored);
    if (pins->in_doubt)
        return true;
    bool would_be_gone = false;
    if (gc->dry_run && !check_expiry(gc, &found, &would_be_gone, err))
        return false;

    struct shelf shelf = {gc->store, pins->tenant, SHELF_SKILLS};
    JS_EACH (skill, would_be_gone ? NULL : found.skills)
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            AUTO_FREE char *key = blob_key(shelf, js_str(skill.value, fields[i]));
            sweep_spare(pins->sweep, key);
        }
    return true;
}

bool records_spare_pins(struct sweep *sweep, struct error *err)
{
    AUTO_JS json_object *in_doubt = json_object_new_object(); /* by tenant */
    MAP_EACH (item, &sweep->batch) {
        const struct candidate *candidate = item.value;
        AUTO_FREE char *tenant = sweep_tenant_of(candidate->key);
        if (candidate->kind == GC_SKILLS)
            js_set_bool(in_doubt, tenant, false);
    }
    JS_EACH (tenant, in_doubt) {
        AUTO_FREE char *shelf = mem_printf("%s/" SHELF_SESSIONS, tenant.key);
        struct pins pins = {sweep, tenant.key};
        if (!store_list(sweep->gc->store, shelf, read_pins, &pins, err))
            return false;
        json_object_set_boolean(tenant.value, pins.in_doubt);
    }
    MAP_EACH (item, &sweep->batch) {
        const struct candidate *candidate = item.value;
        AUTO_FREE char *tenant = sweep_tenant_of(candidate->key);
        if (candidate->kind == GC_SKILLS && js_bool(in_doubt, tenant))
            sweep_spare(sweep, candidate->key);
    }
    return true;
}
