/* The part of the blob GC that reads session records. */
#include <string.h>

#include "lib/obs/log.h"
#include "lib/store/blob.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/snapshot/gc_private.h"
#include "worker/snapshot/record.h"

struct session_refs {
    struct store_version version; /* empty if there is no such record */
    char *session;                /* TENANT:SESSION */
    char *checkpoint;             /* its key, or NULL */
    json_object *record;
    json_object *skills;
};

static void refs_free(struct session_refs *refs)
{
    free(refs->session);
    free(refs->checkpoint);
    json_object_put(refs->record);
    json_object_put(refs->skills);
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
           json_object_is_type(refs->skills, json_type_object) &&
           (!checkpoint || text_is_word(js_str_or(checkpoint, "token", "")));
}

/* Fails unless the session record is missing, or valid enough to know what it refers to. */
static bool read_refs(struct session_refs *refs, struct store *store, const char *key,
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
static bool check_expiry(struct gc *gc, const struct session_refs *refs, bool *is_expired,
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

/* Removes the session record first: a leftover checkpoint is harmless, and is collected later. */
bool gc_visit_session(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    struct gc *gc = pass->gc;
    CLEANUP(refs_free) struct session_refs refs = {0};
    struct error cause;
    if (!read_refs(&refs, gc->store, item->key, &cause)) {
        log_error("a session's checkpoints and its tenant's skills are not collected: %s",
                  cause.message);
        gc->unreadable++;
        return true;
    }
    bool is_expired;
    if (!check_expiry(gc, &refs, &is_expired, err))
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
    CLEANUP(refs_free) struct session_refs refs = {0};
    struct error ignored; /* reported when the pass reaches the session record */
    return !read_refs(&refs, pass->gc->store, key, &ignored) ||
           text_equal(refs.checkpoint, item->key) ||
           gc_remove_if_old(pass, item->key, GC_CHECKPOINTS, item->size, err);
}

/* A lock file is orphaned if the first write of its session record failed. */
bool gc_visit_lock(struct gc_pass *pass, const struct store_item *item, struct error *err)
{
    struct gc *gc = pass->gc;
    AUTO_FREE char *key = mem_strndup(item->key, strlen(item->key) - strlen(STORE_LOCK));
    int64_t modified_ms;
    struct error cause;
    if (gc->dry_run || item->modified_ms >= pass->before_ms[GC_SPOOLS] ||
        gc_kind_of(key) != GC_SESSIONS || store_modified(gc->store, key, &modified_ms, &cause) ||
        cause.code != ERROR_NOT_FOUND)
        return true;
    return store_discard(gc->store, key, &(struct store_version){0}, err) ||
           err->code == ERROR_CONFLICT;
}

struct pins {
    struct gc_pass *pass;
    const char *tenant;
    bool unreadable;
};

static bool read_pins(void *arg, const struct store_item *item, struct error *err)
{
    static const char *const fields[] = {"package", "instructions"};
    struct pins *pins = arg;
    struct gc *gc = pins->pass->gc;
    if (!gc->may_continue(gc->arg, err))
        return false;
    if (pins->unreadable || gc_kind_of(item->key) != GC_SESSIONS)
        return true;
    CLEANUP(refs_free) struct session_refs refs = {0};
    struct error ignored;
    pins->unreadable = !read_refs(&refs, gc->store, item->key, &ignored);
    if (pins->unreadable)
        return true;
    bool would_be_gone = false;
    if (gc->dry_run && !check_expiry(gc, &refs, &would_be_gone, err))
        return false;

    struct blob_dir blob_dir = {gc->store, pins->tenant, BLOB_DIR_SKILLS};
    JS_EACH (skill, would_be_gone ? NULL : refs.skills)
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            AUTO_FREE char *key = blob_key(blob_dir, js_str(skill.value, fields[i]));
            gc_keep(pins->pass, key);
        }
    return true;
}

bool gc_keep_pinned(struct gc_pass *pass, struct error *err)
{
    AUTO_JS json_object *unreadable = json_object_new_object(); /* by tenant */
    MAP_EACH (item, &pass->batch) {
        const struct candidate *candidate = item.value;
        AUTO_FREE char *tenant = gc_tenant_of(candidate->key);
        if (candidate->kind == GC_SKILLS)
            js_set_bool(unreadable, tenant, false);
    }
    JS_EACH (tenant, unreadable) {
        AUTO_FREE char *blob_dir = mem_printf("%s/" BLOB_DIR_SESSIONS, tenant.key);
        struct pins pins = {pass, tenant.key};
        if (!store_list(pass->gc->store, blob_dir, read_pins, &pins, err))
            return false;
        json_object_set_boolean(tenant.value, pins.unreadable);
    }
    MAP_EACH (item, &pass->batch) {
        const struct candidate *candidate = item.value;
        AUTO_FREE char *tenant = gc_tenant_of(candidate->key);
        if (candidate->kind == GC_SKILLS && js_bool(unreadable, tenant))
            gc_keep(pass, candidate->key);
    }
    return true;
}
