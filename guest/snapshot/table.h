/* A hash table of pointers, in the memory of slab.h. Zero-initialise it. It takes one word for each
 * slot, as it asks each item for its key. A key must not change while its item is in the table. */
#pragma once

#include "lib/util/mem.h"

struct table {
    void **slots;
    uint32_t size;
    uint32_t count;
};

typedef uint64_t table_key_fn(const void *item);

/* Loops over the items. The body must not change the table. */
#define TABLE_EACH(type, item, table)                                                              \
    for (type * item, **slot_ = (type **)(table)->slots;                                           \
         slot_ && slot_ < (type **)(table)->slots + (table)->size; slot_++)                        \
        if ((item = *slot_))

void table_add(struct table *table, table_key_fn *key_of, void *item);
void table_remove(struct table *table, table_key_fn *key_of, const void *item); /* it is there */
void *table_get(const struct table *table, table_key_fn *key_of, uint64_t key);

/* For items that a key alone does not identify: returns each that may have it, and then NULL. Start
 * with *probes at 0. */
void *table_probe(const struct table *table, uint64_t key, uint32_t *probes);

void table_free(struct table *table);

/* The key function of a set, whose items are their own keys. */
uint64_t table_key_is_item(const void *item);

/* For items that a name identifies. It is an array of char, `name_offset` bytes into each. */
uint64_t table_key_of_name(const char *name);
void *table_get_named(const struct table *table, size_t name_offset, const char *name);

/* For a set of numbers other than 0. */
void table_add_key(struct table *set, uint64_t key);
bool table_has_key(const struct table *set, uint64_t key);
