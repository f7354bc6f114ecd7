#include "worker/snapshot/tree/pack_mirror.h"

#include "worker/snapshot/tree/pack_format.h"
#include "worker/snapshot/tree/scratch.h"

#define MAX_RANGED_READS 4 /* of one pack */
#define MAX_PACKS 4096
#define MAX_MIRROR_BYTES (512 * MIB)

struct mirrored {
    char *key;
    int reads;
    int64_t offset; /* in the file */
    int64_t size;   /* 0 without a copy */
};

bool pack_mirror_has(const struct pack_mirror *mirror, const char *key)
{
    const struct mirrored *pack = map_get(&mirror->packs, key);
    return pack && pack->size;
}

void pack_mirror_forget(struct pack_mirror *mirror, const char *key)
{
    AUTO_FREE struct mirrored *pack = map_get(&mirror->packs, key);
    if (pack) {
        map_remove(&mirror->packs, key);
        free(pack->key);
    }
}

static void forget_all(struct pack_mirror *mirror)
{
    MAP_EACH (item, &mirror->packs)
        pack_mirror_forget(mirror, ((struct mirrored *)item.value)->key);
    mirror->size = 0;
}

static struct mirrored *find_or_add(struct pack_mirror *mirror, const char *key)
{
    if (map_count(&mirror->packs) == MAX_PACKS || mirror->size > MAX_MIRROR_BYTES)
        forget_all(mirror);
    struct mirrored *pack = map_get(&mirror->packs, key);
    if (!pack) {
        pack = mem_alloc(sizeof *pack);
        pack->key = mem_strdup(key);
        map_put(&mirror->packs, pack->key, pack);
    }
    return pack;
}

static bool copy_pack(struct pack_mirror *mirror, struct store *store, struct mirrored *pack,
                      struct error *err)
{
    AUTO_BUF struct buf whole = {0};
    if (!store_read_range(store, pack->key, &(struct store_range){0, MAX_PACK_BYTES}, &whole, err))
        return false;
    struct error ignored;
    mirror->has_failed =
        !scratch_file_open(&mirror->file, store, &ignored) ||
        !scratch_file_write(&mirror->file, mirror->size, buf_bytes(&whole), &ignored);
    pack->offset = mirror->size;
    pack->size = mirror->has_failed ? 0 : (int64_t)whole.len;
    mirror->size += pack->size;
    return true;
}

bool pack_mirror_read(struct pack_mirror *mirror, struct store *store, const char *key,
                      struct store_range range, struct buf *out, struct error *err)
{
    if (!store->kind->is_remote)
        return store_read_range(store, key, &range, out, err);
    struct mirrored *pack = find_or_add(mirror, key);
    bool is_due = !pack->size && !mirror->has_failed && pack->reads++ >= MAX_RANGED_READS;
    if (is_due && !copy_pack(mirror, store, pack, err))
        return false;
    if (!pack->size)
        return store_read_range(store, key, &range, out, err);
    size_t len = MIN(range.len, (size_t)MAX(pack->size - range.offset, 0));
    if (!scratch_file_read(&mirror->file, pack->offset + range.offset, buf_reserve(out, len), len,
                           err))
        return false;
    buf_commit(out, len);
    return true;
}

void pack_mirror_free(struct pack_mirror *mirror)
{
    forget_all(mirror);
    map_free(&mirror->packs);
    spool_free(&mirror->file);
}
