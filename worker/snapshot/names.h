/* Named snapshots, in TENANT/snapshots/NAME.json. Each is a copy of a snapshot's header, so it
 * needs neither the log entry nor the session. The calls with a repo block. */
#pragma once

#include "worker/snapshot/snapshot.h"

#define BLOB_DIR_SNAPSHOTS "snapshots"

char *name_key(const char *tenant, const char *name); /* the caller frees it */

/* The name that a key stands for, for the caller to free, or NULL if it is not a name's key. */
char *name_of_key(const char *key);

/* A new object: the snapshot's header without what concerns only its log. */
json_object *snapshot_detached_header(const struct snapshot *snapshot);

/* Loads such a header from a name's or a pin's key. NOT_FOUND if it is missing. */
bool snapshot_load_detached(struct snapshot *snapshot, const struct repo *repo, const char *key,
                            struct error *err);

/* NOT_FOUND if the tenant has no such name. */
bool name_load(struct snapshot *snapshot, const struct repo *repo, const char *name,
               struct error *err);
bool name_remove(const struct repo *repo, const char *name, struct error *err);

typedef bool name_fn(void *arg, const char *name, struct error *err);

/* Visits the tenant's names in no particular order, without reading them. */
bool names_each(const struct repo *repo, name_fn *fn, void *arg, struct error *err);

/* A new array of the first `limit` names that sort after `after`, in order. NULL on failure. */
json_object *names_page(const struct repo *repo, const char *after, size_t limit,
                        struct error *err);

/* Sets *name, for the caller to free, to a name of the snapshot with that id and loads it, or sets
 * it to NULL. It reads every name until it has found one. */
bool names_find_id(struct snapshot *snapshot, char **name, const struct repo *repo,
                   struct pack_id entry, struct error *err);

/* Fails with NOT_FOUND and a message for users, which suggests a similar name if there is one. */
bool name_fail_unknown(const struct repo *repo, const char *name, struct error *err);
