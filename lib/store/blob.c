#include "lib/store/blob.h"

#include <stdio.h>

#include "lib/store/cache.h"
#include "lib/util/text.h"

#define BLOCK_SIZE ((size_t)(256 * KIB))

char *blob_key(struct blob_dir blob_dir, const char *id)
{
    return mem_printf("%s/%s/%s", blob_dir.tenant, blob_dir.name, digest_hex(id));
}

bool blob_begin(struct blob_dir blob_dir, struct spool *spool, struct error *err)
{
    return store_spool(blob_dir.store, spool, err);
}

bool blob_commit(struct blob_dir blob_dir, struct spool *spool, struct digest *id,
                 struct error *err)
{
    *id = spool_digest(spool);
    AUTO_FREE char *key = blob_key(blob_dir, id->text);
    return store_publish(blob_dir.store, key, spool, err);
}

bool blob_put(struct blob_dir blob_dir, struct bytes data, struct digest *id, struct error *err)
{
    AUTO_SPOOL struct spool spool = {0};
    return blob_begin(blob_dir, &spool, err) && spool_write(&spool, data, err) &&
           blob_commit(blob_dir, &spool, id, err);
}

bool blob_open(struct blob_reader *reader, struct blob_dir blob_dir, const char *id,
               struct error *err)
{
    if (!digest_valid(id))
        return error_set(err, ERROR_NOT_FOUND, "a blob's id is \"sha256:\" and 64 hex digits");
    AUTO_FREE char *key = blob_key(blob_dir, id);
    snprintf(reader->id.text, sizeof reader->id.text, "%s", id);
    struct cache *cache = text_equal(blob_dir.name, BLOB_DIR_SKILLS) ? blob_dir.store->cache : NULL;
    reader->object = cache ? cache_get(cache, blob_dir.store, key, id, err)
                           : store_get(blob_dir.store, key, err);
    if (!reader->object && err->code == ERROR_NOT_FOUND)
        return error_set(err, ERROR_NOT_FOUND,
                         "tenant \"%s\" has no blob %s: it has expired, or was put for another "
                         "tenant (--tenant), or in another store than this setting \"blobs\" names",
                         blob_dir.tenant, id);
    return reader->object;
}

static bool read_block(void *arg, struct bytes *data, struct error *err)
{
    struct blob_reader *reader = arg;
    if (!reader->block)
        reader->block = mem_resize(NULL, BLOCK_SIZE);
    ssize_t len = object_read(reader->object, reader->offset, reader->block, BLOCK_SIZE, err);
    if (len < 0)
        return false;
    *data = (struct bytes){reader->block, (size_t)len};
    reader->offset += len;
    hasher_add(&reader->hasher, data->data, data->len);
    if (len == 0 && !text_equal(hasher_finish(&reader->hasher).text, reader->id.text))
        return error_set(err, ERROR_DAMAGED,
                         "blob %s is damaged, as its bytes have another digest: store it again",
                         reader->id.text);
    return true;
}

struct source blob_source(struct blob_reader *reader)
{
    return (struct source){read_block, reader};
}

bool blob_copy(struct blob_reader *reader, struct sink sink, struct error *err)
{
    for (struct bytes data; read_block(reader, &data, err);) {
        if (!data.len)
            return true;
        if (!sink.write(sink.arg, data, err))
            break;
    }
    return false;
}

void blob_close(struct blob_reader *reader)
{
    object_cleanup(&reader->object);
    hasher_free(&reader->hasher);
    free(reader->block);
    *reader = (struct blob_reader){0};
}
