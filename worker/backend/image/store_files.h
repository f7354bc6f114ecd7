/* What store.c, work.c and evict.c share. store.h describes the files. */
#pragma once

#include "worker/backend/image/store.h"

#define IMAGE_PREFIX "image-"
#define RECORD_PREFIX "name-"
#define WORK_PREFIX "work-"
#define IMAGE_ABOUT "about.json"
#define MAX_ABOUT_BYTES ((size_t)MIB)

/* The path of an image's directory, for the caller to free. `id` is a valid digest. */
char *image_store_path(const struct image_store *store, const char *id);

/* Opens and locks a directory without waiting. -1 with errno, which is EWOULDBLOCK if it is locked
 * or has just been replaced. */
int image_lock_dir(const char *path, int operation);

/* The JSON in a file, or NULL. */
json_object *image_read_json(int dir, const char *path);

/* Evicts unused images, least recently used first, until `incoming` more bytes fit in the cache.
 * Evicts none if that would not be enough. */
bool image_evict_for_cache(const struct image_store *store, int64_t incoming, struct error *err);

/* Likewise, until `needed` bytes can be written before the disk is nearly full. */
bool image_evict_for_disk(const struct image_store *store, int64_t needed, struct error *err);
