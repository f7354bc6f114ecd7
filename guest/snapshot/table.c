/* Open addressing with linear probing. */
#include "guest/snapshot/table.h"

#include <string.h>

#include "guest/snapshot/hash.h"
#include "guest/snapshot/slab.h"

#define MIN_SIZE 4

/* The size is part of the hash, or filling one table in the order of another would be quadratic. */
static uint32_t home_of(const struct table *table, uint64_t key)
{
    return (uint32_t)hash_number(table->size, key) & (table->size - 1);
}

static uint32_t slot_after(const struct table *table, uint32_t slot)
{
    return (slot + 1) & (table->size - 1);
}

static void place(struct table *table, table_key_fn *key_of, void *item)
{
    uint32_t slot = home_of(table, key_of(item));
    while (table->slots[slot])
        slot = slot_after(table, slot);
    table->slots[slot] = item;
    table->count++;
}

static void resize(struct table *table, table_key_fn *key_of, uint32_t size)
{
    struct table old = *table;
    *table = (struct table){.slots = slab_alloc(size * sizeof *table->slots), .size = size};
    TABLE_EACH (void, item, &old)
        place(table, key_of, item);
    table_free(&old);
}

void table_add(struct table *table, table_key_fn *key_of, void *item)
{
    if (table->count >= table->size / 4 * 3)
        resize(table, key_of, MAX(table->size * 2, MIN_SIZE));
    place(table, key_of, item);
}

/* Moves later items back into the gap, so that no search stops short of them. */
void table_remove(struct table *table, table_key_fn *key_of, const void *item)
{
    uint32_t gap = home_of(table, key_of(item));
    while (table->slots[gap] != item)
        gap = slot_after(table, gap);
    for (uint32_t slot = slot_after(table, gap); table->slots[slot];
         slot = slot_after(table, slot)) {
        uint32_t home = home_of(table, key_of(table->slots[slot]));
        if (((slot - home) & (table->size - 1)) >= ((slot - gap) & (table->size - 1))) {
            table->slots[gap] = table->slots[slot];
            gap = slot;
        }
    }
    table->slots[gap] = NULL;
    if (--table->count < table->size / 16)
        resize(table, key_of, table->size / 4);
}

void *table_probe(const struct table *table, uint64_t key, uint32_t *probes)
{
    if (!table->count)
        return NULL;
    return table->slots[(home_of(table, key) + (*probes)++) & (table->size - 1)];
}

void *table_get(const struct table *table, table_key_fn *key_of, uint64_t key)
{
    uint32_t probes = 0;
    void *item;
    while ((item = table_probe(table, key, &probes)) && key_of(item) != key)
        continue;
    return item;
}

uint64_t table_key_of_name(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

void *table_get_named(const struct table *table, size_t name_offset, const char *name)
{
    uint64_t key = table_key_of_name(name);
    uint32_t probes = 0;
    char *item;
    while ((item = table_probe(table, key, &probes)) && strcmp(item + name_offset, name) != 0)
        continue;
    return item;
}

void table_free(struct table *table)
{
    slab_free(table->slots, table->size * sizeof *table->slots);
    *table = (struct table){0};
}

uint64_t table_key_is_item(const void *item)
{
    return (uintptr_t)item;
}

void table_add_key(struct table *set, uint64_t key)
{
    if (!table_has_key(set, key))
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        table_add(set, table_key_is_item, (void *)(uintptr_t)key);
}

bool table_has_key(const struct table *set, uint64_t key)
{
    return table_get(set, table_key_is_item, key) != NULL;
}
