/* A size-bounded LRU cache of a remote store's blobs on local disk. Its index lasts as long as the
 * process. It is thread-safe, and every call blocks. */
#pragma once

#include "lib/store/store.h"

/* Nothing else may use `dir`. */
struct cache *cache_new(const char *dir, int64_t max_bytes);
void cache_free(struct cache *cache); /* leaves the files */

/* Opens the object at `key`, whose digest is `id`. A copy is verified before each use and fetched
 * again if damaged, so DAMAGED means that the store's object is. An object that does not fit is
 * read from the store. */
struct object *cache_get(struct cache *cache, struct store *store, const char *key, const char *id,
                         struct error *err);
