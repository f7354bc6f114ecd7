/* Local copies of a remote store's blobs, up to a size, with the least recently used out first. It
 * lasts as long as its process. Any thread may use it, and every call blocks. */
#pragma once

#include "lib/store/store.h"

/* `dir` is the cache's alone. */
struct cache *cache_new(const char *dir, int64_t max_bytes);
void cache_free(struct cache *cache); /* leaves the files */

/* Opens the object at `key`, whose digest is `id`. A copy is checked before each use, and fetched
 * again if it is damaged, so DAMAGED is always the store's fault. An object for which there is no
 * room is read from the store. */
struct object *cache_get(struct cache *cache, struct store *store, const char *key, const char *id,
                         struct error *err);
