#include "worker/snapshot/tree/memo.h"

struct memo memo_make(struct store *store)
{
    return (struct memo){.index.store = store, .values = {store, INT64_MAX}};
}

bool memo_get(struct memo *memo, struct bytes key, struct buf *value, struct error *err)
{
    struct indexed record = {0};
    piece_hash(&memo->codec, key, record.ref.digest);
    return piece_index_find(&memo->index, INDEX_RECORD, &record, err) &&
           (!record.ref.length || scratch_get(&memo->values, &record.ref, value, err));
}

bool memo_put(struct memo *memo, struct bytes key, struct bytes value, struct error *err)
{
    struct indexed record = {0};
    if (!scratch_put(&memo->values, value, &record.ref, err))
        return false;
    piece_hash(&memo->codec, key, record.ref.digest);
    return piece_index_add(&memo->index, INDEX_RECORD, &record, err);
}

void memo_free(struct memo *memo)
{
    piece_index_free(&memo->index);
    scratch_free(&memo->values);
    piece_codec_free(&memo->codec);
}
