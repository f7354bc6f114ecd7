#include "worker/snapshot/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lib/util/text.h"
#include "proto/guest.h"

struct snapshot_id snapshot_id_of(struct pack_id entry)
{
    struct snapshot_id id = {SNAPSHOT_ID_PREFIX "empty"};
    if (entry.seq)
        snprintf(id.text, sizeof id.text, SNAPSHOT_ID_PREFIX "%016" PRIx64 "-%" PRIu32, entry.log,
                 entry.seq);
    return id;
}

bool snapshot_id_parse(const char *text, struct pack_id *entry)
{
    *entry = (struct pack_id){0};
    const char *dash = text ? strchr(text, '-') : NULL;
    if (dash && text_starts(text, SNAPSHOT_ID_PREFIX)) {
        entry->log = strtoull(text + strlen(SNAPSHOT_ID_PREFIX), NULL, 16);
        entry->seq = (uint32_t)strtoul(dash + 1, NULL, 10);
    }
    return text_equal(text, snapshot_id_of(*entry).text);
}

bool snapshot_parse(struct snapshot *snapshot, json_object *object, const char *key,
                    struct error *err)
{
    struct snapshot parsed = {.header = snapshot_header_read(object), .object = object};
    if (parsed.header.format == SNAPSHOT_FORMAT &&
        snapshot_id_parse(parsed.header.id, &parsed.entry) &&
        file_tree_read(&parsed.tree, parsed.header.tree)) {
        snapshot_free(snapshot);
        *snapshot = parsed;
        return true;
    }
    json_object_put(object);
    if (parsed.header.format > SNAPSHOT_FORMAT)
        return error_set(err, ERROR_STORE_FAILED,
                         "%s is of a later version of boxfleet: upgrade this worker", key);
    return error_set(err, ERROR_DAMAGED, "%s is damaged", key);
}

bool snapshot_load(struct snapshot *snapshot, const struct repo *repo, struct pack_id entry,
                   struct error *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *key = pack_key(repo->tenant, entry);
    AUTO_SNAPSHOT struct snapshot loaded = {0};
    if (!pack_read_header(repo, entry, &text, err) ||
        !snapshot_parse(&loaded, js_parse(buf_bytes(&text)), key, err))
        return false;
    if (loaded.entry.log != entry.log || loaded.entry.seq != entry.seq)
        return error_set(err, ERROR_DAMAGED, "%s is a copy of another object", key);
    snapshot_free(snapshot);
    *snapshot = loaded;
    loaded.object = NULL;
    return true;
}

static bool note_entry(void *arg, const struct store_item *item, struct error *err)
{
    (void)err;
    uint32_t *last = arg;
    struct pack_id id;
    if (pack_id_of_key(item->key, &id) && !id.part)
        *last = MAX(*last, id.seq);
    return true;
}

/* It lists instead of probing, so that one missing entry does not hide those after it. */
bool snapshot_find_last(const struct repo *repo, uint64_t log, uint32_t from, uint32_t *last,
                        struct error *err)
{
    *last = 0;
    for (uint32_t seq = from, before = 0;; seq += LOG_SHARD_ENTRIES, before = *last) {
        AUTO_FREE char *prefix = pack_shard_prefix(repo->tenant, log, seq);
        if (!store_list(repo->store, prefix, note_entry, last, err))
            return false;
        if (*last == before && seq != from)
            break;
    }
    if (*last < from)
        *last = 0;
    return true;
}

const char *snapshot_capture(const struct snapshot *snapshot)
{
    return snapshot->header.capture ? snapshot->header.capture : EMPTY_CAPTURE;
}

void snapshot_copy(struct snapshot *to, const struct snapshot *from)
{
    struct snapshot copy = {.entry = from->entry, .tree = from->tree};
    copy.object = js_copy(from->object);
    copy.header = snapshot_header_read(copy.object);
    snapshot_free(to);
    *to = copy;
}

void snapshot_free(struct snapshot *snapshot)
{
    json_object_put(snapshot->object);
    *snapshot = (struct snapshot){0};
}
