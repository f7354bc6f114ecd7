#include "worker/snapshot/tree/pack_writer.h"

#include "lib/util/token.h"
#include "worker/snapshot/tree/file_tree.h"
#include "worker/snapshot/tree/piece_cache.h"

#define LOCAL_PACK_BYTES ((size_t)(2 * MIB))
#define REMOTE_PACK_BYTES ((size_t)(4 * MIB))
#define ENTRY_CHUNK_BYTES ((size_t)MIB)
#define ENTRY_BYTES (ENTRY_CHUNK_BYTES + 512 * KIB) /* the rest is kept for nodes */
#define MIN_PIECE_COST 256                          /* which bounds the rows of a table */

static size_t fill_of(const struct open_pack *pack)
{
    return MAX(pack->data.len, pack->table.count * MIN_PIECE_COST);
}

static struct pack_id id_of(const struct pack_writer *writer, uint32_t part)
{
    return (struct pack_id){writer->entry_id.log, writer->entry_id.seq, part};
}

static void *run_upload(void *arg)
{
    struct pack_upload *upload = arg;
    upload->is_stored =
        store_create(upload->store, upload->key, buf_bytes(&upload->data), &upload->error);
    return NULL;
}

static bool await_upload(struct pack_upload *upload, struct error *err)
{
    if (upload->is_running)
        pthread_join(upload->thread, NULL);
    upload->is_running = false;
    if (!upload->key || upload->is_stored)
        return true;
    *err = upload->error;
    if (err->code == ERROR_CONFLICT) /* to the editor's caller, that means a wrong base */
        err->code = ERROR_STORE_FAILED;
    return false;
}

/* The pack gets the buffer of the previous upload. */
static bool start_upload(struct pack_writer *writer, struct open_pack *pack, struct error *err)
{
    struct pack_upload *upload = &writer->upload;
    pack_append_tail(&pack->data, &pack->table, bytes_of(""));
    if (!await_upload(upload, err) || !repo_report_progress(writer->repo, err))
        return false;
    struct buf spare = upload->data;
    buf_truncate(&spare, 0);
    free(upload->key);
    upload->store = writer->repo->store;
    upload->key = pack_key(writer->repo->tenant, id_of(writer, pack->part));
    upload->data = pack->data;
    pack_table_free(&pack->table);
    *pack = (struct open_pack){.data = spare};
    upload->is_running = pthread_create(&upload->thread, NULL, run_upload, upload) == 0;
    if (!upload->is_running)
        run_upload(upload);
    return true;
}

/* Finds room for a piece that does not go into the entry. */
static bool prepare_pack(struct pack_writer *writer, struct open_pack *pack, size_t len,
                         struct error *err)
{
    size_t max_bytes = writer->repo->store->kind->is_remote ? REMOTE_PACK_BYTES : LOCAL_PACK_BYTES;
    if (fill_of(pack) + len >= max_bytes && !start_upload(writer, pack, err))
        return false;
    if (pack->part)
        return true;
    if (!writer->first_part)
        writer->first_part = 1 + (uint32_t)(token_number() % (UINT32_MAX - UINT32_MAX / 16));
    pack->part = writer->first_part + writer->part_count++;
    buf_reserve(&pack->data, max_bytes + 256 * KIB); /* with its table */
    return true;
}

bool pack_writer_add(struct pack_writer *writer, enum piece_kind kind, struct bytes data,
                     struct piece_ref *ref, struct error *err)
{
    bool is_in_entry =
        fill_of(&writer->entry) < (kind == PIECE_NODE ? ENTRY_BYTES : ENTRY_CHUNK_BYTES);
    struct open_pack *pack = is_in_entry ? &writer->entry : &writer->packs[kind];
    if (!is_in_entry && !prepare_pack(writer, pack, data.len, err))
        return false;
    ref->pack = id_of(writer, pack->part);
    ref->level = is_in_entry ? writer->entry_level : COMPACTION_LEVELS;
    ref->offset = (uint32_t)pack->data.len;
    piece_compress(&writer->codec, data, &pack->data);
    ref->length = (uint32_t)pack->data.len - ref->offset;
    pack_table_add(&pack->table, ref->offset, ref->length);
    writer->added_bytes += ref->length;
    if (kind == PIECE_NODE || (is_in_entry && writer->added_bytes <= (int64_t)ENTRY_CHUNK_BYTES))
        piece_cache_put(writer->repo, ref->digest, data);
    return true;
}

bool pack_writer_flush(struct pack_writer *writer, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(writer->packs); i++)
        if (writer->packs[i].table.count && !start_upload(writer, &writer->packs[i], err))
            return false;
    return await_upload(&writer->upload, err);
}

void pack_writer_make_entry(struct pack_writer *writer, struct bytes header, struct buf *out)
{
    AUTO_BUF struct buf compressed = {0};
    piece_compress(&writer->codec, header, &compressed);
    buf_add(out, writer->entry.data.data, writer->entry.data.len);
    pack_append_tail(out, &writer->entry.table, buf_bytes(&compressed));
}

static void open_pack_free(struct open_pack *pack)
{
    buf_free(&pack->data);
    pack_table_free(&pack->table);
    pack->part = 0;
}

void pack_writer_free(struct pack_writer *writer)
{
    struct error ignored;
    await_upload(&writer->upload, &ignored);
    mem_set(&writer->upload.key, NULL);
    buf_free(&writer->upload.data);
    open_pack_free(&writer->entry);
    for (size_t i = 0; i < COUNT_OF(writer->packs); i++)
        open_pack_free(&writer->packs[i]);
    piece_codec_free(&writer->codec);
}

/* A store that has just failed is not asked again. The collector removes what remains. */
void pack_writer_discard(struct pack_writer *writer)
{
    struct error ignored;
    bool is_removing = await_upload(&writer->upload, &ignored) && writer->upload.key;
    for (uint32_t i = 0; is_removing && i < writer->part_count; i++) {
        AUTO_FREE char *key = pack_key(writer->repo->tenant, id_of(writer, writer->first_part + i));
        is_removing = store_remove(writer->repo->store, key, &ignored);
    }
    pack_writer_free(writer);
    writer->part_count = 0;
    writer->added_bytes = 0;
}
