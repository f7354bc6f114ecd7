/* A tenant's skills. The catalog is one document in the blob store, changed by compare-and-swap.
 * Redis mirrors its revision, and each job carries that number, so a worker knows without a round
 * trip whether its cached copy is current. docs/storage.md has the format. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "coord/scripts.h"
#include "lib/store/store.h"
#include "lib/util/map.h"

#define CATALOG_FORMAT 1
#define CATALOG_MAX_SKILLS 10000

/* Immutable once shared. */
struct catalog {
    atomic_int references;
    char *tenant;
    int64_t revision; /* 0 if the tenant never had a skill */
    json_object *skills;
    json_object *aliases; /* skill to array, for those that have any */
};

/* This worker's cache of catalogs. Thread-safe. */
struct catalogs {
    struct store *store;
    struct redis *redis;
    pthread_mutex_t lock;
    struct map by_tenant;
};

void catalogs_init(struct catalogs *catalogs, struct store *store, struct redis *redis);
void catalogs_free(struct catalogs *catalogs);

/* These three return a reference for the caller to release. `revision` is -1 if Redis has none. */
struct catalog *catalog_cached(struct catalogs *catalogs, const char *tenant, int64_t revision);
struct catalog *catalog_get(struct catalogs *catalogs, const char *tenant, int64_t revision,
                            struct error *err);
struct catalog *catalog_load(struct store *store, const char *tenant, struct error *err);

/* Edits `skills`, which will be stored as `revision`. It may be called again after a conflict. */
typedef bool catalog_edit_fn(void *arg, json_object *skills, int64_t revision, struct error *err);

/* Blocks. Replaces *catalog with the updated one. */
bool catalog_update(struct catalogs *catalogs, struct catalog **catalog, catalog_edit_fn *edit,
                    void *arg, struct error *err);

json_object *catalog_entry(const struct catalog *catalog, const char *name);
void catalog_release(struct catalog *catalog);

/* The `skill_info` of results. */
json_object *skill_info(const char *name, const json_object *entry);
