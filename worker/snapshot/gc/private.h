/* Private to the blob GC. */
#pragma once

#include "lib/util/map.h"
#include "worker/snapshot/gc/gc.h"
#include "worker/snapshot/tree/pack.h"

/* A blob or skill object that is old enough to remove, unless a session still needs it. */
struct candidate {
    char *key;
    enum gc_kind kind;
    int64_t size;
    int64_t revision; /* of the catalog that did not refer to this skill object */
};

struct gc_pass {
    struct gc *gc;
    int64_t before_ms[GC_KINDS]; /* objects written earlier are old enough to remove */
    struct map batch;            /* of candidates */
    struct piece_cache *cache;   /* its own, as a worker's would hide damage */

    /* The tenant whose objects are being listed. */
    char *tenant;
    int64_t tenant_bytes;
    bool has_snapshots;
    bool has_read_catalog;
    int64_t revision;
    json_object *catalog_ids; /* the ids in it, or NULL if it cannot be read */

    /* The state of one scan of the sessions in Redis. */
    json_object *pinning; /* tenant to the earliest admission of a job that may pin, in ms */
};

/* What a session record refers to. */
struct session_refs {
    struct store_version version; /* empty if there is no such record */
    char *session;                /* TENANT:SESSION */
    char *checkpoint;             /* its key, or NULL */
    json_object *record;
    json_object *skills;
};

#define AUTO_SESSION_REFS CLEANUP(gc_free_refs)

/* Mixes the bits of a key for a hash table. */
static inline uint64_t gc_hash(uint64_t key)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    key = (key ^ key >> 32) * golden_ratio;
    key = (key ^ key >> 32) * golden_ratio;
    return key ^ key >> 32;
}

/* gc.c */
enum gc_kind gc_kind_of(const char *key); /* GC_KINDS for any that is never collected */
char *gc_tenant_of(const char *key);
void gc_keep(struct gc_pass *pass, const char *key); /* drops it from the batch */
bool gc_remove_if_old(struct gc_pass *pass, const char *key, enum gc_kind kind, int64_t size,
                      struct error *err);
bool gc_fail_empty_redis(struct error *err);
struct repo gc_repo(const struct gc_pass *pass, const char *tenant);

/* If `err` is about the tenant's objects, logs that its `what` are kept. False for any other error,
 * which ends the collection. */
bool gc_report(struct gc *gc, const char *tenant, const char *what, const struct error *err);

/* sessions.c. Fails unless the record is missing, or valid enough to know what it refers to. */
bool gc_read_record(struct session_refs *refs, struct store *store, const char *key,
                    struct error *err);
void gc_free_refs(struct session_refs *refs);
bool gc_check_expiry(struct gc *gc, const struct session_refs *refs, bool *is_expired,
                     struct error *err);

/* These three remove the object if it has expired or is orphaned. */
bool gc_visit_session(struct gc_pass *pass, const struct store_item *item, struct error *err);
bool gc_visit_checkpoint(struct gc_pass *pass, const struct store_item *item, struct error *err);
bool gc_visit_lock(struct gc_pass *pass, const struct store_item *item, struct error *err);

/* skills.c. Drops from the batch the skill objects that a session record or a snapshot has active,
 * or might have. */
bool gc_keep_active_skills(struct gc_pass *pass, struct error *err);

/* packs.c. Removes the pieces, headers and pins that nothing needs. */
bool gc_collect_packs(struct gc *gc, const struct repo *repo, struct error *err);

/* trim.c. Expires and collects the oldest history until gc->room_bytes fit within `limit`. */
bool gc_trim_history(struct gc *gc, const struct repo *repo, int64_t limit, struct error *err);
