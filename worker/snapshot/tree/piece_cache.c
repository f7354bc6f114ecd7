#include "worker/snapshot/tree/piece_cache.h"

#include <pthread.h>
#include <string.h>

#include "lib/util/map.h"
#include "lib/util/text.h"

/* Of a cached piece: its key, its slots in the map and malloc's share. */
#define OVERHEAD_BYTES 256

struct piece_cache {
    pthread_mutex_t lock;
    struct map pieces; /* of struct cached, the least recently used first */
    size_t bytes;
    size_t max_bytes;
};

struct cached {
    char *key;
    size_t len;
    char data[];
};

struct piece_cache *piece_cache_new(size_t max_bytes)
{
    struct piece_cache *cache = mem_alloc(sizeof *cache);
    *cache = (struct piece_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .max_bytes = max_bytes};
    return cache;
}

static void evict_oldest(struct piece_cache *cache)
{
    struct cached *piece = map_first(&cache->pieces).value;
    map_remove(&cache->pieces, piece->key);
    cache->bytes -= piece->len + OVERHEAD_BYTES;
    free(piece->key);
    free(piece);
}

void piece_cache_free(struct piece_cache *cache)
{
    if (!cache)
        return;
    while (cache->bytes)
        evict_oldest(cache);
    map_free(&cache->pieces);
    free(cache);
}

static char *key_of(const struct repo *repo, const unsigned char *digest)
{
    const size_t digits = (size_t)2 * DIGEST_BYTES;
    size_t tenant_size = strlen(repo->tenant) + 1;
    char *key = mem_resize(NULL, digits + tenant_size);
    text_hex(key, digest, DIGEST_BYTES);
    memcpy(key + digits, repo->tenant, tenant_size);
    return key;
}

/* Finds a piece, and makes it the most recently used. */
static struct cached *touch(struct piece_cache *cache, const char *key)
{
    struct cached *piece = map_get(&cache->pieces, key);
    if (piece) {
        map_remove(&cache->pieces, key);
        map_put(&cache->pieces, piece->key, piece);
    }
    return piece;
}

bool piece_cache_get(const struct repo *repo, const unsigned char *digest, struct buf *out)
{
    struct piece_cache *cache = repo->cache;
    if (!cache)
        return false;
    AUTO_FREE char *key = key_of(repo, digest);
    pthread_mutex_lock(&cache->lock);
    const struct cached *piece = touch(cache, key);
    if (piece)
        buf_add(out, piece->data, piece->len);
    pthread_mutex_unlock(&cache->lock);
    return piece != NULL;
}

void piece_cache_put(const struct repo *repo, const unsigned char *digest, struct bytes data)
{
    struct piece_cache *cache = repo->cache;
    if (!cache || data.len + OVERHEAD_BYTES > cache->max_bytes / 8)
        return;
    AUTO_FREE char *key = key_of(repo, digest);
    pthread_mutex_lock(&cache->lock);
    if (!touch(cache, key)) {
        struct cached *piece = mem_resize(NULL, sizeof *piece + data.len);
        piece->key = STEAL(key);
        piece->len = data.len;
        memcpy(piece->data, data.data, data.len);
        map_put(&cache->pieces, piece->key, piece);
        cache->bytes += data.len + OVERHEAD_BYTES;
        while (cache->bytes > cache->max_bytes)
            evict_oldest(cache);
    }
    pthread_mutex_unlock(&cache->lock);
}
