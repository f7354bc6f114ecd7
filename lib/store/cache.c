#include "lib/store/cache.h"

#include <pthread.h>
#include <sys/queue.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/map.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define BLOCK_SIZE ((size_t)(256 * KIB))
#define MIN_COST (4 * KIB) /* one disk block; this also bounds the number of entries */

struct entry {
    TAILQ_ENTRY(entry) link;
    char *path;
    int64_t cost; /* 0 while there is no copy */
    bool busy;    /* a thread is verifying or fetching it; others wait */
};

struct cache {
    char *dir;
    int64_t max_bytes;

    pthread_mutex_t lock;
    pthread_cond_t released;
    struct map by_path;
    TAILQ_HEAD(, entry) by_use; /* the least recent first */
    int64_t bytes;
};

struct cache *cache_new(const char *dir, int64_t max_bytes)
{
    struct cache *cache = mem_alloc(sizeof *cache);
    *cache = (struct cache){mem_strdup(dir), max_bytes, PTHREAD_MUTEX_INITIALIZER,
                            PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&cache->by_use);
    return cache;
}

static void remove_entry(struct cache *cache, struct entry *entry)
{
    cache->bytes -= entry->cost;
    TAILQ_REMOVE(&cache->by_use, entry, link);
    map_remove(&cache->by_path, entry->path);
    free(entry->path);
    free(entry);
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    MAP_EACH (item, &cache->by_path)
        remove_entry(cache, item.value);
    map_free(&cache->by_path);
    free(cache->dir);
    free(cache);
}

/* Takes exclusive use of the key's entry, and marks it as most recently used. */
static struct entry *acquire(struct cache *cache, const char *key)
{
    struct digest name = digest_of(bytes_of(key));
    AUTO_FREE char *path = path_join(cache->dir, digest_hex(name.text));
    struct entry *entry;
    pthread_mutex_lock(&cache->lock);
    while ((entry = map_get(&cache->by_path, path)) && entry->busy)
        pthread_cond_wait(&cache->released, &cache->lock);
    if (entry) {
        TAILQ_REMOVE(&cache->by_use, entry, link);
    } else {
        entry = mem_alloc(sizeof *entry);
        entry->path = STEAL(path);
        map_put(&cache->by_path, entry->path, entry);
    }
    TAILQ_INSERT_TAIL(&cache->by_use, entry, link);
    entry->busy = true;
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

static void release(struct cache *cache, struct entry *entry)
{
    pthread_mutex_lock(&cache->lock);
    entry->busy = false;
    if (!entry->cost)
        remove_entry(cache, entry);
    pthread_cond_broadcast(&cache->released);
    pthread_mutex_unlock(&cache->lock);
}

static void drop_copy(struct cache *cache, struct entry *entry)
{
    unlink(entry->path);
    pthread_mutex_lock(&cache->lock);
    cache->bytes -= entry->cost;
    entry->cost = 0;
    pthread_mutex_unlock(&cache->lock);
}

static bool reserve_space(struct cache *cache, struct entry *entry, int64_t size)
{
    int64_t cost = MAX(size, MIN_COST);
    if (cost > cache->max_bytes)
        return false;
    pthread_mutex_lock(&cache->lock);
    for (struct entry *old = TAILQ_FIRST(&cache->by_use), *next;
         old && cache->bytes + cost > cache->max_bytes; old = next) {
        next = TAILQ_NEXT(old, link);
        if (!old->busy) {
            unlink(old->path);
            remove_entry(cache, old);
        }
    }
    entry->cost = cache->bytes + cost <= cache->max_bytes ? cost : 0;
    cache->bytes += entry->cost;
    pthread_mutex_unlock(&cache->lock);
    return entry->cost > 0;
}

/* Checks an object's digest, and copies the object to `fd` unless that is -1. */
static bool verify(struct object *object, const char *id, int fd, struct error *err)
{
    AUTO_HASHER struct hasher hasher = {0};
    AUTO_FREE char *block = mem_resize(NULL, BLOCK_SIZE);
    for (int64_t offset = 0; offset < object->size;) {
        ssize_t len = object_read(object, offset, block, BLOCK_SIZE, err);
        if (len < 0)
            return false;
        if (fd >= 0 && !fs_write_all(fd, (struct bytes){block, (size_t)len}))
            return error_system(err, "writing");
        hasher_add(&hasher, block, (size_t)len);
        offset += len;
    }
    return text_equal(hasher_finish(&hasher).text, id) ||
           error_set(err, ERROR_DAMAGED, "blob %s is damaged, as its bytes have another digest",
                     id);
}

static struct object *open_copy(struct cache *cache, struct entry *entry, const char *id)
{
    struct error err;
    AUTO_OBJECT struct object *copy = object_open_file(entry->path, &err);
    if (copy && verify(copy, id, -1, &err))
        return STEAL(copy);
    log_warning("dropping a copy from the skill cache: %s", err.message);
    drop_copy(cache, entry);
    return NULL;
}

static struct object *make_copy(struct cache *cache, struct entry *entry, struct object *original,
                                const char *id, struct error *err)
{
    if (!fs_make_dirs(cache->dir, 0700, err))
        return NULL;
    AUTO_FD int fd = open(entry->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_system(err, "creating %s", entry->path);
        return NULL;
    }
    return verify(original, id, fd, err) ? object_open_file(entry->path, err) : NULL;
}

static struct object *fetch(struct cache *cache, struct entry *entry, struct store *store,
                            const char *key, const char *id, struct error *err)
{
    AUTO_OBJECT struct object *original = store_get(store, key, err);
    if (!original || !reserve_space(cache, entry, original->size))
        return STEAL(original);
    struct object *copy = make_copy(cache, entry, original, id, err);
    if (copy)
        return copy;
    drop_copy(cache, entry);
    if (err->code != ERROR_SYSTEM && err->code != ERROR_DISK_FULL)
        return NULL;
    log_warning("the skill cache cannot keep a copy: %s", err->message);
    return STEAL(original);
}

struct object *cache_get(struct cache *cache, struct store *store, const char *key, const char *id,
                         struct error *err)
{
    struct entry *entry = acquire(cache, key);
    struct object *object = entry->cost ? open_copy(cache, entry, id) : NULL;
    if (!object)
        object = fetch(cache, entry, store, key, id, err);
    release(cache, entry);
    return object;
}
