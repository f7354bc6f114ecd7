/* Private to the blob GC. */
#pragma once

#include "lib/util/map.h"
#include "worker/snapshot/gc.h"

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

    /* The catalog of the tenant whose objects are being listed. */
    char *tenant;
    int64_t revision;
    json_object *catalog_ids; /* the ids in it, or NULL if it cannot be read */

    /* The state of one scan of the sessions in Redis. */
    json_object *pinning; /* tenant to the earliest admission of a job that may pin, in ms */
};

/* gc.c */
enum gc_kind gc_kind_of(const char *key); /* GC_KINDS for any that is never collected */
char *gc_tenant_of(const char *key);
void gc_keep(struct gc_pass *pass, const char *key); /* drops it from the batch */
bool gc_remove_if_old(struct gc_pass *pass, const char *key, enum gc_kind kind, int64_t size,
                      struct error *err);
bool gc_fail_empty_redis(struct error *err);

/* gc_sessions.c. These three remove the object if it has expired or is orphaned. */
bool gc_visit_session(struct gc_pass *pass, const struct store_item *item, struct error *err);
bool gc_visit_checkpoint(struct gc_pass *pass, const struct store_item *item, struct error *err);
bool gc_visit_lock(struct gc_pass *pass, const struct store_item *item, struct error *err);

/* Drops from the batch the skill objects that a session record pins, or might pin. */
bool gc_keep_pinned(struct gc_pass *pass, struct error *err);
