/* A hash table from strings to pointers, on json-c's. Zero-initialise it. It borrows its keys, so a
 * key usually lies inside its value. */
#pragma once

#include "lib/util/mem.h"

struct map {
    struct lh_table *table;
    size_t removed;
};

/* Loops over the values, oldest first. The body may remove the current one, but not add any. */
#define MAP_EACH(item, map)                                                                        \
    for (struct map_item item = map_first(map); (item).value; map_next(&(item)))

struct map_item {
    void *value;
    struct lh_entry *next;
};

struct map_item map_first(const struct map *map);
void map_next(struct map_item *item);

void map_put(struct map *map, const char *key, void *value); /* the key must be new */
void *map_get(const struct map *map, const char *key);
void map_remove(struct map *map, const char *key);
size_t map_count(const struct map *map);
void map_free(struct map *map);
