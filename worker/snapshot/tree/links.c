#include "worker/snapshot/tree/links.h"

static void describe_value(struct buf *key, const struct value *value)
{
    encode_varint(key, (uint64_t)value->size);
    if (value->data)
        buf_add(key, value->data, (size_t)value->size);
    else
        buf_add(key, value->ref.digest, DIGEST_BYTES);
}

bool links_find_or_add(struct memo *names, const struct item *entry, const char *path,
                       struct buf *earlier, struct error *err)
{
    AUTO_BUF struct buf key = {0};
    const uint64_t numbers[] = {entry->link_id,         entry->kind,     entry->mode,
                                (uint64_t)entry->mtime, entry->mtime_ns, entry->has_node};
    buf_add(&key, numbers, sizeof numbers);
    describe_value(&key, &entry->xattrs);
    if (entry->has_node)
        buf_add(&key, entry->content, DIGEST_BYTES);
    else
        describe_value(&key, &entry->body);
    return memo_get(names, buf_bytes(&key), earlier, err) &&
           (earlier->len || memo_put(names, buf_bytes(&key), bytes_of(path), err));
}
