#include "lib/util/map.h"

#include <json-c/linkhash.h>

void map_next(struct map_item *item)
{
    struct lh_entry *entry = item->next;
    *item = entry ? (struct map_item){lh_entry_v(entry), entry->next} : (struct map_item){0};
}

struct map_item map_first(const struct map *map)
{
    struct map_item item = {.next = map->table ? map->table->head : NULL};
    map_next(&item);
    return item;
}

void map_put(struct map *map, const char *key, void *value)
{
    if (!map->table)
        map->table = lh_kchar_table_new(16, NULL);
    /* A removal leaves a tombstone, and only a rehash clears those. Without one, lookups in a table
     * with many short-lived keys would end up scanning every slot. */
    if (map->table && map->removed > (size_t)map->table->size / 4) {
        lh_table_resize(map->table, MAX(64, 4 * map->table->count));
        map->removed = 0;
    }
    if (!map->table || lh_table_insert(map->table, key, value) != 0)
        abort();
}

void *map_get(const struct map *map, const char *key)
{
    void *value = NULL;
    if (map->table)
        lh_table_lookup_ex(map->table, key, &value);
    return value;
}

void map_remove(struct map *map, const char *key)
{
    if (map->table && lh_table_delete(map->table, key) == 0)
        map->removed++;
}

size_t map_count(const struct map *map)
{
    return map->table ? (size_t)map->table->count : 0;
}

void map_free(struct map *map)
{
    if (map->table)
        lh_table_free(map->table);
    *map = (struct map){0};
}
