/* The part of the blob GC that reads session records. */
#include <inttypes.h>
#include <string.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/snapshot/gc/private.h"
#include "worker/snapshot/record.h"

void gc_free_refs(struct session_refs *refs)
{
    free(refs->session);
    free(refs->checkpoint);
    json_object_put(refs->record);
    json_object_put(refs->skills);
}

static bool has_valid_log(const json_object *object)
{
    struct session_record record = session_record_read(object);
    AUTO_FREE char *log = mem_printf("%016" PRIx64, record_log(&record));
    return !js_get(object, "log") || (record_log(&record) && text_equal(record.log, log) &&
                                      record.log_seq >= 0 && record.log_seq <= UINT32_MAX);
}

static bool is_valid(const struct session_refs *refs, const char *key)
{
    AUTO_FREE char *own_key = record_key(refs->session);
    const json_object *checkpoint = js_get(refs->record, "checkpoint");
    JS_EACH (skill, refs->skills)
        if (!digest_valid(js_str_or(skill.value, "package", "")) ||
            !digest_valid(js_str_or(skill.value, "instructions", "")))
            return false;
    return text_equal(own_key, key) && js_int(refs->record, "expires_ms", 0) > 0 &&
           json_object_is_type(refs->skills, json_type_object) && has_valid_log(refs->record) &&
           (!checkpoint || text_is_word(js_str_or(checkpoint, "token", "")));
}

bool gc_read_record(struct session_refs *refs, struct store *store, const char *key,
                    struct error *err)
{
    refs->record = record_read(store, key, &refs->version, err);
    if (!refs->record || !*refs->version.text)
        return refs->record;
    AUTO_FREE char *tenant = gc_tenant_of(key);
    const char *skills = js_str_or(js_get(refs->record, "fields"), "skills", "null");
    const json_object *checkpoint = js_get(refs->record, "checkpoint");
    refs->session = mem_printf("%s:%s", tenant, js_str_or(refs->record, "session", ""));
    refs->skills = js_parse(bytes_of(*skills ? skills : "{}"));
    refs->checkpoint = checkpoint ? record_checkpoint_key(refs->session, checkpoint) : NULL;
    return is_valid(refs, key) ||
           error_set(err, ERROR_DAMAGED, "%s is damaged: restore it from a backup, or remove it",
                     key);
}

/* An active session does not rewrite its record for every job, so Redis decides if it expired. */
bool gc_check_expiry(struct gc *gc, const struct session_refs *refs, bool *is_expired,
                     struct error *err)
{
    *is_expired = false;
    if (!refs->session || js_int(refs->record, "expires_ms", 0) >= clock_wall_ms())
        return true;
    AUTO_REPLY struct session_exists_reply reply = {0};
    struct session_exists_args args = {.session = refs->session};
    if (!script_wait(gc->redis, script_session_exists_into(&args, &reply), err))
        return error_prefix(err, "reading from Redis which sessions are in use");
    if (reply.verdict != SCRIPT_OK)
        return gc_fail_empty_redis(err);
    *is_expired = !reply.exists;
    return true;
}

static bool remove_checkpoint(struct gc *gc, const struct session_refs *refs, struct error *err)
{
    int64_t modified_ms;
    if (!store_modified(gc->store, refs->checkpoint, &modified_ms, err))
        return err->code == ERROR_NOT_FOUND;
    if (!gc->dry_run && !store_remove(gc->store, refs->checkpoint, err))
        return false;
    gc->removed[GC_CHECKPOINTS].count++;
    gc->removed[GC_CHECKPOINTS].bytes += js_int(js_get(refs->record, "checkpoint"), "bytes", 0);
    return true;
}

/* Removes the session record first: a leftover checkpoint is harmless, and is collected later.
 * Its log goes with the tenant's other packs. */
bool gc_visit_session(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    struct gc *gc = pass->gc;
    AUTO_SESSION_REFS struct session_refs refs = {0};
    struct error cause;
    if (!gc_read_record(&refs, gc->store, item->key, &cause)) {
        log_error("a session is not collected: %s", cause.message);
        gc->problems++;
        return true;
    }
    bool is_expired;
    if (!gc_check_expiry(gc, &refs, &is_expired, err))
        return false;
    if (!is_expired)
        return true;
    if (!gc->dry_run && !store_discard(gc->store, item->key, &refs.version, err))
        return err->code == ERROR_CONFLICT; /* the session has just been used again */
    gc->removed[GC_SESSIONS].count++;
    gc->removed[GC_SESSIONS].bytes += item->size;
    return !refs.checkpoint || remove_checkpoint(gc, &refs, err);
}

/* A checkpoint is written before its session record refers to it; the grace period protects it. */
bool gc_visit_checkpoint(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    if (item->modified_ms >= pass->before_ms[GC_CHECKPOINTS])
        return true;
    AUTO_FREE char *tenant = gc_tenant_of(item->key);
    AUTO_FREE char *key = mem_printf("%s/" BLOB_DIR_SESSIONS "/%.*s.json", tenant, 2 * DIGEST_BYTES,
                                     strrchr(item->key, '/') + 1);
    AUTO_SESSION_REFS struct session_refs refs = {0};
    struct error ignored; /* reported when the pass reaches the session record */
    return !gc_read_record(&refs, pass->gc->store, key, &ignored) ||
           text_equal(refs.checkpoint, item->key) ||
           gc_remove_if_old(pass, item->key, GC_CHECKPOINTS, item->size, err);
}

/* A lock file is orphaned if the first write of its session record or name failed. */
bool gc_visit_lock(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    struct gc *gc = pass->gc;
    AUTO_FREE char *key = mem_strndup(item->key, strlen(item->key) - strlen(STORE_LOCK));
    enum gc_kind kind = gc_kind_of(key);
    int64_t modified_ms;
    struct error cause;
    if (gc->dry_run || item->modified_ms >= pass->before_ms[GC_SPOOLS] ||
        (kind != GC_SESSIONS && kind != GC_SNAPSHOTS) ||
        store_modified(gc->store, key, &modified_ms, &cause) || cause.code != ERROR_NOT_FOUND)
        return true;
    return store_discard(gc->store, key, &(struct store_version){0}, err) ||
           err->code == ERROR_CONFLICT;
}
