/* What the files of one collection share. */
#pragma once

#include "lib/util/map.h"
#include "worker/snapshot/gc.h"

/* A blob or a skill's object that is old, and that a session may still need. */
struct candidate {
    char *key;
    enum gc_kind kind;
    int64_t size;
    int64_t revision; /* of the catalog that lacks a skill's object */
};

struct sweep {
    struct gc *gc;
    int64_t before_ms[GC_KINDS]; /* what was written earlier is old */
    struct map batch;            /* of candidates */

    /* The catalog of the tenant that the listing has reached. */
    char *tenant;
    int64_t revision;
    json_object *listed; /* the ids in it, or NULL if it cannot be read */

    /* Of one walk through the sessions. */
    char *cursor;
    bool redis_is_empty;
    json_object *pinning; /* tenant to the earliest admission of a job that may pin, in ms */
};

/* sweep.c */
enum gc_kind sweep_kind_of(const char *key); /* GC_KINDS for any that is never collected */
char *sweep_tenant_of(const char *key);
void sweep_spare(struct sweep *sweep, const char *key); /* strikes it from the batch */
bool sweep_remove_if_old(struct sweep *sweep, const char *key, enum gc_kind kind, int64_t size,
                         struct error *err);
bool sweep_refuse_empty_redis(struct error *err);

/* records.c. These three remove the object if its time has come. */
bool records_consider(struct sweep *sweep, const struct store_item *item, struct error *err);
bool records_consider_checkpoint(struct sweep *sweep, const struct store_item *item,
                                 struct error *err);
bool records_consider_lock(struct sweep *sweep, const struct store_item *item, struct error *err);

/* Strikes from the batch the skills' objects that a record pins, or might. */
bool records_spare_pins(struct sweep *sweep, struct error *err);
